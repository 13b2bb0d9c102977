"""Frozen layers whose weights take one byte each.

The weights are plain parameters, so that ZeRO divides and offloads them as it does any other. fp8 is held as
uint8, which gloo can gather.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from vft.spec.train import BasePrecision
from vft_trainer.models.rounding import rounded_stochastically, with_change

_FP8 = torch.float8_e4m3fn
_LARGEST_FP8 = torch.finfo(_FP8).max
_INT8_GROUP = 64
"""Weights that share a scale. With one for a whole row, outliers would cost the rest their precision."""
_FP8_ALIGNMENT = 16
"""CUDA's fp8 kernels need both sizes of a weight to be multiples of this."""
_MAGNITUDES_IN_A_BYTE = 128
_VALUES_LOOKED_AT = 1024
"""So many weights in bf16 have about 500 magnitudes, and lie within one row of any released model."""


@dataclass(frozen=True)
class Quantization:
    precision: BasePrecision
    fp8_matmul: bool = False

    def apply_to(self, blocks: Iterable[torch.nn.Module]) -> None:
        """Replaces their frozen layers."""
        for parent in [child for block in blocks for child in block.modules()]:
            for name, layer in parent.named_children():
                is_frozen = not any(parameter.requires_grad for parameter in layer.parameters())
                if is_frozen and (quantized := self.layer_like(layer)):
                    setattr(parent, name, quantized)

    def layer_like(self, layer: Any) -> "QuantizedLayer | None":
        """One to take the place of that layer, if it is of a kind that can be quantized."""
        if type(layer) is torch.nn.Linear:
            is_aligned = not any(size % _FP8_ALIGNMENT for size in layer.weight.shape)
            return QuantizedLayer(layer, self, _Fp8Linear if self.fp8_matmul and is_aligned else _Linear)
        if type(layer) in {torch.nn.Conv2d, torch.nn.Conv3d}:
            geometry = (
                layer.stride,
                layer.padding,
                layer.dilation,
                False,
                layer.output_padding,
                layer.groups,
            )
            return QuantizedLayer(layer, self, _Convolution, geometry)
        return None

    def quantize(
        self, weight: torch.Tensor, dtype: torch.dtype, change: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The codes of the weight plus any adapters' `change`, and for each row their scales in `dtype`.

        Weights of 16 bits lie anywhere between two codes, so even a small change takes its due share of them
        to the next code, at no further error. Those from a file in fp8 lie at a few places between fp8's
        codes, and are rounded stochastically instead.
        """
        is_fp8 = self.precision == "fp8"
        is_stochastic = change is not None and is_fp8 and _had_8_bits(weight)
        if change is not None:
            weight = with_change(weight.float() if weight.itemsize == 1 else weight, change)
        largest = _LARGEST_FP8 if is_fp8 else 127
        width = math.prod(weight.shape[1:])
        group = width if is_fp8 or width % _INT8_GROUP else _INT8_GROUP
        groups = weight.reshape(len(weight), -1, group).float()
        scale = (groups.abs().amax(dim=2, keepdim=True) / largest).to(dtype)
        shares = (groups / scale.where(scale > 0, 1)).clamp_(-largest, largest)
        if is_stochastic:
            shares = rounded_stochastically(shares, _FP8)
        codes = shares.to(_FP8).view(torch.uint8) if is_fp8 else shares.round_().to(torch.int8)
        return codes.view(weight.shape), scale


def _had_8_bits(weight: torch.Tensor) -> bool:
    """Whether it has as few magnitudes as a byte can hold, whatever type it has been widened to since."""
    return len(set(weight.flatten()[:_VALUES_LOOKED_AT].float().abs().tolist())) <= _MAGNITUDES_IN_A_BYTE


def dequantize(codes: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    values = codes.view(_FP8) if codes.dtype == torch.uint8 else codes
    return (values.view(*scale.shape[:2], -1).to(scale.dtype) * scale).view(codes.shape)


@torch.library.custom_op("vft::dequantize_for", mutates_args=())
def _dequantize_for(gradient: torch.Tensor, codes: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """Opaque to the compiler, which would else keep the forward pass's weights for the backward pass."""
    return dequantize(codes, scale)


_dequantize_for.register_fake(lambda gradient, codes, scale: scale.new_empty(codes.shape))


class QuantizedLayer(torch.nn.Module):
    """A linear layer or a convolution. Its backward pass dequantizes again, so that no copy is kept."""

    def __init__(self, layer: Any, quantization: Quantization, function: Any, *settings: object) -> None:
        super().__init__()
        self.quantization = quantization
        self._function = function
        self._settings = settings
        codes, scale = quantization.quantize(layer.weight.detach(), layer.weight.dtype)
        self.scale = torch.nn.Parameter(scale, requires_grad=False)
        self.weight = torch.nn.Parameter(codes, requires_grad=False)
        self.bias = layer.bias

    def forward(self, x: torch.Tensor) -> Any:
        return self._function.apply(x, self.weight, self.scale, self.bias, *self._settings)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, codes: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        context.save_for_backward(codes, scale)
        return functional.linear(x, dequantize(codes, scale), bias)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return gradient @ _dequantize_for(gradient, *context.saved_tensors), None, None, None


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        x: torch.Tensor,
        codes: torch.Tensor,
        scale: torch.Tensor,
        bias: torch.Tensor | None,
        geometry: tuple[Any, ...],
    ) -> torch.Tensor:
        context.save_for_backward(codes, scale)
        context.shape = x.shape
        context.geometry = geometry
        return torch.convolution(x, dequantize(codes, scale), bias, *geometry)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None, None]:
        like_input = gradient.new_empty(1).expand(context.shape)
        weight = _dequantize_for(gradient, *context.saved_tensors)
        of_input, _, _ = torch.ops.aten.convolution_backward(
            gradient, like_input, weight, None, *context.geometry, (True, False, False)
        )
        return of_input, None, None, None, None


class _Fp8Linear(torch.autograd.Function):
    """Multiplies in fp8, in both passes."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, codes: torch.Tensor, scale: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        context.save_for_backward(codes, scale)
        result = _fp8_product(x, codes.view(_FP8).T) * scale.flatten()
        return (result if bias is None else result + bias).to(x.dtype)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        codes, scale = context.saved_tensors
        by_columns = codes.T.contiguous().T.view(_FP8)
        scaled = gradient.to(_wide(gradient.dtype)) * scale.flatten().to(_wide(gradient.dtype))
        return _fp8_product(scaled, by_columns).to(gradient.dtype), None, None, None


def _fp8_product(x: torch.Tensor, by_columns: torch.Tensor) -> torch.Tensor:
    """Each token has a scale of its own, so the result does not depend on how ranks share the tokens."""
    dtype = _wide(x.dtype)
    tokens = x.reshape(-1, x.shape[-1]).to(dtype)
    scale = (tokens.abs().amax(dim=1, keepdim=True) / _LARGEST_FP8).clamp(min=torch.finfo(dtype).tiny)
    codes = (tokens / scale).clamp(-_LARGEST_FP8, _LARGEST_FP8).to(_FP8).contiguous()
    one = torch.ones((), device=x.device)
    product = torch._scaled_mm(codes, by_columns, one, one, out_dtype=dtype)
    return (product * scale).view(*x.shape[:-1], -1)


def _wide(dtype: torch.dtype) -> torch.dtype:
    """A dtype with fp32's range, which sums of unscaled codes need."""
    return torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
