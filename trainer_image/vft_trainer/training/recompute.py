"""Trades time for memory, by computing a block's activations again in the backward pass."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils import checkpoint

from vft.spec.model import Recompute

LEVELS: tuple[Recompute, ...] = ("none", "exceptAttention", "all", "offload")
"""From the fastest to the smallest."""


def _keep_attention(
    _: object, operation: Any, *args: object, **kwargs: object
) -> checkpoint.CheckpointPolicy:
    is_attention = "scaled_dot_product" in operation.name() or "flash_attn" in operation.name()
    return (
        checkpoint.CheckpointPolicy.MUST_SAVE
        if is_attention
        else checkpoint.CheckpointPolicy.PREFER_RECOMPUTE
    )


class Recomputation:
    """Wraps the blocks from outside, since ModelScope's UNet has no switch of its own."""

    def __init__(self, blocks: list[Any], level: Recompute) -> None:
        self.level = level
        for block in blocks:
            block.forward = partial(self._forward, block.forward)

    def _forward(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.level == "none" or not torch.is_grad_enabled():
            return forward(*args, **kwargs)
        contexts = checkpoint.noop_context_fn
        if self.level == "exceptAttention":
            contexts = partial(checkpoint.create_selective_checkpoint_contexts, _keep_attention)
        on_host = torch.autograd.graph.save_on_cpu(pin_memory=torch.cuda.is_available())

        def run(*values: Any) -> Any:
            return forward(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

        with on_host if self.level == "offload" else contextlib.nullcontext():
            # Only positional tensors are saved, and so offloaded. ZeRO-3 has released the weights by the time
            # that the check would compare their shapes.
            return checkpoint.checkpoint(
                run,
                *args,
                *kwargs.values(),
                use_reentrant=False,
                context_fn=contexts,
                determinism_check="none",
            )
