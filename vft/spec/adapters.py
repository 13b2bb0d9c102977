"""The items of `model.adapters`."""

from typing import Literal

from pydantic import StrictBool

from vft.spec.rendering import Strength
from vft.spec.section import Section
from vft.spec.values import Location


class FrozenAdapter(Section):
    source: Location
    """A LoRA: a safetensors file, a folder that has one, or another run's export. The run keeps a copy."""
    strength: Strength = 1.0
    """Multiplies this LoRA, in training and in the export."""
    training_only: StrictBool = False
    """Leaves this LoRA out of samples and exports, as an assistant adapter for a distilled model must be."""
    expert: Literal["highNoise", "lowNoise"] | None = None
    """The one expert of Wan 2.2 A14B that gets this LoRA. If unset, the source must have a LoRA for each
    expert that is trained."""
