"""Stochastic rounding, by which changes that are too small for a weight's type keep their effect."""

import functools

import torch

_THRESHOLDS = 1_000_003
"""A prime, so that the thresholds do not repeat along the rows or the columns of a weight."""
_EXPONENT_BITS = 0x7F800000


def with_change(weight: torch.Tensor, change: torch.Tensor) -> torch.Tensor:
    """Their sum in the weight's type. In 16 bits it is rounded stochastically, and the same way each time.

    Rounding to the nearest would drop every change of under half a step, which in bf16 is up to 0.4% of
    the weight. Many of a LoRA's changes are that small.
    """
    exact = weight.float() + change
    return exact.to(weight.dtype) if weight.itemsize > 2 else rounded_stochastically(exact, weight.dtype)


def rounded_stochastically(exact: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Rounds fp32 values to a narrower floating-point type, so that they are right on average."""
    thresholds = _thresholds().to(exact.device)
    pieces = [
        _rounded(piece, thresholds[: len(piece)], dtype) for piece in exact.flatten().split(_THRESHOLDS)
    ]
    return torch.cat(pieces).view(exact.shape)


def _rounded(exact: torch.Tensor, thresholds: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Rounds each value up if it is further along the step between its two neighbours than its threshold."""
    limits = torch.finfo(dtype)
    power_of_two = (exact.view(torch.int32) & torch.tensor(_EXPONENT_BITS, dtype=torch.int32)).view(
        torch.float32
    )
    # The lower bound is for fp16's subnormal numbers, and keeps the step itself a normal fp32 number.
    step = (power_of_two * limits.eps).clamp(min=max(limits.tiny * limits.eps, torch.finfo().tiny))
    steps = exact / step
    below = steps.floor()
    return ((below + (thresholds < steps - below)) * step).to(dtype)


@functools.cache
def _thresholds() -> torch.Tensor:
    """Drawing one for each of a large model's weights would take minutes."""
    return torch.rand(_THRESHOLDS, generator=torch.Generator().manual_seed(0))
