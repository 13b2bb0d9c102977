"""The one module that configures torch's compiler. Its settings were checked against torch 2.11 and 2.13."""

from collections.abc import Callable
from typing import Any

import torch

_MOST_VARIANTS = 256
"""Of one function. Past its default of 8, torch would fall back to eager code for good."""


def compiled_region(function: Callable[..., Any]) -> Callable[..., Any]:
    """Alike blocks share one compilation. A size that changes is compiled once more, for any value."""
    torch._dynamo.config.recompile_limit = _MOST_VARIANTS
    return torch.compile(function, options={"fallback_random": True})  # So dropout draws what it would have.
