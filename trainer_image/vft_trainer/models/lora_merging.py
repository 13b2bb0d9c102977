"""Adds LoRAs to weights, so that even changes which are too small for 16 bits have their effect."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vft_trainer.models.lora_reader import LoraContent

_THRESHOLDS = 1_000_003
"""A prime, so that the thresholds do not repeat along the rows or the columns of a weight."""
_EXPONENT_BITS = 0x7F800000


@dataclass(frozen=True)
class FrozenLora:
    """A LoRA that is applied as it is, and never trained."""

    strength: float
    components: Mapping[str, LoraContent]
    """What it has for each of the pipeline's components, under the names that are used inside that."""


def add_to_models(loras: Sequence[FrozenLora], models: Mapping[str, Any], device: torch.device) -> None:
    """Changes the weights of a pipeline's components. Each visits `device` alone, and is rounded once."""
    for component in {component for lora in loras for component in lora.components}:
        contents = [
            (lora.strength, lora.components[component]) for lora in loras if component in lora.components
        ]
        names = {f"{layer}.weight" for _, content in contents for layer in content.adapters}
        for name in names.union(*(content.differences for _, content in contents)):
            parameter = models[component].get_parameter(name)
            change = torch.zeros(parameter.shape, device=device)
            for strength, content in contents:
                if name.endswith(".weight") and (
                    adapter := content.adapters.get(name.removesuffix(".weight"))
                ):
                    change += strength * (adapter.up.to(device) @ adapter.down.to(device)).view_as(change)
                if name in content.differences:
                    change += strength * content.differences[name].to(device)
            parameter.data = with_change(parameter.data.to(device), change).to(parameter.device)


def with_change(weight: torch.Tensor, change: torch.Tensor) -> torch.Tensor:
    """Their sum in the weight's type. In 16 bits it is rounded stochastically, and the same way each time.

    Rounding to the nearest would drop every change of under half a step, which in bf16 is up to 0.4% of
    the weight. Many of a LoRA's changes are that small.
    """
    exact = weight.float() + change
    if weight.itemsize > 2:
        return exact.to(weight.dtype)
    thresholds = _thresholds().to(exact.device)
    pieces = [
        _rounded(piece, thresholds[: len(piece)], weight.dtype)
        for piece in exact.flatten().split(_THRESHOLDS)
    ]
    return torch.cat(pieces).view(weight.shape)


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
