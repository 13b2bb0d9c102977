"""The one module that configures torch's compiler. Its settings were checked against torch 2.13."""

import logging
from collections.abc import Callable
from typing import Any

import torch
import torch._functorch.config
from torch._dynamo.exc import TorchDynamoException
from torch._dynamo.utils import counters

from vft.common.formatting import first_line

log = logging.getLogger(__name__)

CompilationError = TorchDynamoException
"""Any call of compiled code may raise it, since new shapes are compiled when they first come."""

_MOST_VARIANTS = 256
"""Of one function. Past its default of 8, torch would fall back to eager code for good."""


def compiled_region(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a block. Alike ones share the work, and a size that changes is compiled once for any value."""
    torch._dynamo.config.recompile_limit = _MOST_VARIANTS
    # Or it would be compiled during the backward pass, when it is too late to fall back.
    torch._functorch.config.force_non_lazy_backward_lowering = True
    # A view that is saved for the backward pass would keep weights in memory that ZeRO-3 has released.
    torch._functorch.config.recompute_views = True
    return torch.compile(function, options={"fallback_random": True})  # So dropout draws what it would have.


def warn_of_fallback(what: str, error: Exception) -> None:
    log.warning(
        "Warning: %s falls back to eager mode, because compiling failed (%s)", what, first_line(error)
    )


def graphs_compiled() -> int:
    """How many graphs this process has compiled."""
    return counters["stats"]["unique_graphs"]
