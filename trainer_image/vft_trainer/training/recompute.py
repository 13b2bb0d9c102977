"""Trades time for memory, by computing a block's activations again in the backward pass."""

import contextlib
import functools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import checkpoint

from vft.spec.model import Recompute
from vft_trainer.fast.compiler import compiled_region

LEVELS: tuple[Recompute, ...] = ("none", "exceptAttention", "all", "offload")
"""From the fastest to the smallest."""

_Forward = Callable[..., Any]


class Recomputation:
    """Wraps the blocks from outside, since ModelScope's UNet has no switch of its own."""

    def __init__(self, blocks: list[Any], level: Recompute) -> None:
        self.level, self.compiled = level, False
        for block in blocks:
            block.forward = partial(self._forward, block.forward)

    def _forward(self, forward: _Forward, *args: Any, **kwargs: Any) -> Any:
        level = self.level if torch.is_grad_enabled() else "none"
        # What is kept selectively must be known to the compiler. All else is kept or dropped around it.
        inner: _Forward = _keeping_attention if level == "exceptAttention" else _plainly
        inner = _compiled(inner) if self.compiled else inner
        if level in {"none", "exceptAttention"}:
            return inner(forward, *args, **kwargs)

        def run(*values: Any) -> Any:
            return inner(forward, *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

        on_host = torch.autograd.graph.save_on_cpu(pin_memory=torch.cuda.is_available())
        with on_host if level == "offload" else contextlib.nullcontext():
            # Only positional tensors are saved, and so offloaded.
            return _checkpointed(run, *args, *kwargs.values())


_compiled = functools.cache(compiled_region)


def _plainly(forward: _Forward, *args: Any, **kwargs: Any) -> Any:
    return forward(*args, **kwargs)


def _keeping_attention(forward: _Forward, *args: Any, **kwargs: Any) -> Any:
    return _checkpointed(forward, *args, context_fn=_attention_contexts, **kwargs)


def _checkpointed(forward: _Forward, *args: Any, **kwargs: Any) -> Any:
    """Unchecked, as ZeRO-3 has released the weights by the time that their shapes would be compared."""
    return checkpoint.checkpoint(forward, *args, use_reentrant=False, determinism_check="none", **kwargs)


def _policy(_: object, operation: Any, *args: object, **kwargs: object) -> checkpoint.CheckpointPolicy:
    keep = "scaled_dot_product" in str(operation)
    return checkpoint.CheckpointPolicy.MUST_SAVE if keep else checkpoint.CheckpointPolicy.PREFER_RECOMPUTE


_attention_contexts = partial(checkpoint.create_selective_checkpoint_contexts, _policy)
