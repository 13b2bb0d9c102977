"""Leaner causal convolutions for the VAEs of Wan and Qwen-Image. Checked against diffusers 0.43.

The stock ones copy their input to pad it, and multiply the zeros that stand for the time before the clip:
two thirds of the work on a first frame, and so on every still.
"""

from functools import partial
from typing import Any

import torch
from torch.nn.functional import conv3d, pad

_CONVOLUTIONS = {"WanCausalConv3d", "QwenImageCausalConv3d"}


def applies_to(vae: Any) -> bool:
    return bool(_convolutions(vae))


def switch(vae: Any, *, on: bool) -> None:
    for convolution in _convolutions(vae):
        convolution.forward = partial(_forward if on else type(convolution).forward, convolution)


def _convolutions(vae: Any) -> list[Any]:
    return [module for module in vae.encoder.modules() if type(module).__name__ in _CONVOLUTIONS]


def _forward(convolution: Any, x: torch.Tensor, cache_x: torch.Tensor | None = None) -> torch.Tensor:
    """`cache_x` has the frames before `x`, if there are any."""
    across, _, down, _, before, _ = convolution._padding
    weight = convolution.weight
    if before and cache_x is not None:
        before -= cache_x.shape[2]
        x = torch.cat([cache_x, x], dim=2)
    if before + x.shape[2] == weight.shape[2]:  # There is one frame to give.
        weight = weight[:, :, before:]
    elif before:
        x = pad(x, (0, 0, 0, 0, before, 0))
    return conv3d(x, weight, convolution.bias, convolution.stride, (0, down, across))
