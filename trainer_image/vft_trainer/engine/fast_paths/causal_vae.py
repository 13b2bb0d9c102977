"""Leaner causal layers for the VAEs of Wan, Qwen-Image, CogVideoX and LTX. Checked against diffusers 0.43.

A causal convolution pads the time before the clip: Wan's and Qwen-Image's with zeros, and the others' with
copies of the first frame. The stock ones copy their input to do so, and multiply the padding too. That is two
thirds of the work on a first frame, and so on every still.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn.functional import conv3d, pad

_MOST_VALUES = 1 << 30
"""CogVideoX's own convolution divides a larger input, for cuDNN's sake."""


def applies_to(vae: Any) -> bool:
    return any(type(layer).__name__ in _FORWARDS for layer in vae.encoder.modules())


def switch(vae: Any, *, on: bool) -> None:
    for layer in vae.encoder.modules():
        if lean := _FORWARDS.get(type(layer).__name__):
            layer.forward = partial(lean if on else type(layer).forward, layer)
        if on and (can_fold := _CAN_FOLD.get(type(layer).__name__)) and can_fold(layer):
            _fold_weights(layer)


def _after_zeros(convolution: Any, x: torch.Tensor, cache_x: torch.Tensor | None = None) -> torch.Tensor:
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


def _repeats_first_frame(layer: Any) -> bool:
    return bool(layer.pad_mode != "replicate" and layer.time_kernel_size == 3)


def _is_plain_and_causal(layer: Any) -> bool:
    """Whether one of LTX's convolutions sees three frames in a row, and gives one for each."""
    stock = layer.conv
    in_time = (stock.kernel_size[0], stock.stride[0], stock.dilation[0])
    return bool(
        layer.is_causal and in_time == (3, 1, 1) and stock.padding_mode == "zeros" and stock.groups == 1
    )


def _fold_weights(layer: Any) -> None:
    """Adds up the weights that meet the same frame, for the first frame's output and for the second's."""
    weight = layer.conv.weight.detach()
    for frames in (1, 2):
        folded = weight[:, :, -frames:].clone()
        folded[:, :, 0] = weight[:, :, : 4 - frames].sum(dim=2)
        layer.register_buffer(f"weight_for_{frames}", folded, persistent=False)


def _after_copies(layer: Any, inputs: torch.Tensor, conv_cache: torch.Tensor | None = None) -> Any:
    """Gives the output, and the last two frames, which the next part of the clip gets as its `conv_cache`."""
    if conv_cache is not None or not _repeats_first_frame(layer) or inputs.numel() > _MOST_VALUES:
        return type(layer).forward(layer, inputs, conv_cache)
    return _folded(layer, inputs), inputs[:, :, -2:].expand(-1, -1, 2, -1, -1).clone()


def _after_copies_in_ltx(layer: Any, inputs: torch.Tensor) -> Any:
    return _folded(layer, inputs) if _is_plain_and_causal(layer) else type(layer).forward(layer, inputs)


def _folded(layer: Any, inputs: torch.Tensor) -> torch.Tensor:
    """The convolution of a clip with two copies of its first frame before it, which are never made."""
    stock, frames = layer.conv, inputs.shape[2]
    parts = [
        (inputs[:, :, :1], layer.weight_for_1),
        (inputs[:, :, :2], layer.weight_for_2),
        (inputs, stock.weight),
    ]
    outputs = [
        conv3d(part, weight, stock.bias, stock.stride, stock.padding) for part, weight in parts[:frames]
    ]
    return torch.cat(outputs, dim=2)


def _downsample(layer: Any, x: torch.Tensor) -> torch.Tensor:
    """CogVideoX's, without the four transposing copies of the stock one. An odd first frame stays whole."""
    if layer.compress_time:
        first = x.shape[2] % 2
        x = torch.cat([x[:, :, :first], torch.lerp(x[:, :, first::2], x[:, :, first + 1 :: 2], 0.5)], dim=2)
    frames = pad(x.transpose(1, 2).flatten(0, 1), (0, 1, 0, 1))
    return torch.unflatten(layer.conv(frames), 0, (len(x), -1)).transpose(1, 2)


def _rms_norm(layer: Any, x: torch.Tensor) -> Any:
    """LTX's norm. On 16-bit values it gives the stock result with one fp32 copy of them, and not four."""
    if layer.weight is not None or x.element_size() > 2:
        return type(layer).forward(layer, x)
    wide = x.float()
    scale = torch.rsqrt(wide.square_().mean(-1, keepdim=True) + layer.eps)
    return wide.copy_(x).mul_(scale).to(x.dtype)


_FORWARDS: dict[str, Callable[..., Any]] = {
    "WanCausalConv3d": _after_zeros,
    "QwenImageCausalConv3d": _after_zeros,
    "CogVideoXCausalConv3d": _after_copies,
    "CogVideoXDownsample3D": _downsample,
    "LTXVideoCausalConv3d": _after_copies_in_ltx,
    "RMSNorm": _rms_norm,
}
_CAN_FOLD = {"CogVideoXCausalConv3d": _repeats_first_frame, "LTXVideoCausalConv3d": _is_plain_and_causal}
