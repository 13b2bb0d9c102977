"""Adds LoRAs to weights, so that even changes which are too small for 16 bits have their effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from vft.runs import paths
from vft_trainer.models import text_encoder
from vft_trainer.models.lora_reader import LoraContent
from vft_trainer.models.rounding import with_change


@dataclass(frozen=True)
class FrozenLora:
    """A LoRA that is applied as it is, and never trained."""

    strength: float
    components: Mapping[str, LoraContent]
    """What it has for each of the pipeline's components, under the names that are used inside that."""

    def of_module(self, denoiser: str) -> LoraContent:
        """What it has for a denoiser and the text encoder, by the names that they have in training."""
        nothing = LoraContent({}, {})
        own = self.components.get(denoiser, nothing)
        of_text = self.components.get(paths.TEXT_ENCODER, nothing).adapters
        attached = {text_encoder.PREFIX + layer: adapter for layer, adapter in of_text.items()}
        return LoraContent(own.adapters | attached, own.differences)


def change_to(
    contents: Sequence[tuple[LoraContent, float]], name: str, shape: torch.Size, device: torch.device
) -> torch.Tensor | None:
    """What LoRAs at these strengths add to the parameter of that name, in fp32. None if none adapts it."""
    change = None
    for content, strength in contents:
        parts = []
        if name.endswith(".weight") and (adapter := content.adapters.get(name.removesuffix(".weight"))):
            parts.append((adapter.up.to(device) @ adapter.down.to(device)).view(shape))
        if name in content.differences:
            parts.append(content.differences[name].to(device))
        for part in parts:
            change = strength * part if change is None else change.add_(strength * part)
    return change


def add_to_models(loras: Sequence[FrozenLora], models: Mapping[str, Any], device: torch.device) -> None:
    """Changes the weights of a pipeline's components. Each visits `device` alone, and is rounded once."""
    for component in {component for lora in loras for component in lora.components}:
        contents = [
            (lora.components[component], lora.strength) for lora in loras if component in lora.components
        ]
        names = {f"{layer}.weight" for content, _ in contents for layer in content.adapters}
        for name in names.union(*(content.differences for content, _ in contents)):
            parameter = models[component].get_parameter(name)
            change = change_to(contents, name, parameter.shape, device)
            assert change is not None
            parameter.data = with_change(parameter.data.to(device), change).to(parameter.device)
