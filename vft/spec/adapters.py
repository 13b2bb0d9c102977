"""The items of `model.adapters`."""

from typing import Literal

from pydantic import StrictBool

from vft.spec.rendering import Strength
from vft.spec.section import Section
from vft.spec.values import Location


class FrozenAdapter(Section):
    source: Location
    """The location of the frozen LoRA: a safetensors file, a folder that has one, or another run's export.
    The run keeps its own copy."""
    strength: Strength = 1.0
    """The factor by which this frozen LoRA is multiplied, in training and in the export. The default is 1."""
    training_only: StrictBool = False
    """Whether this frozen LoRA is left out of samples and exports. Set it for an assistant adapter, which
    undoes a model's distillation during training. The default is false."""
    expert: Literal["highNoise", "lowNoise"] | None = None
    """The one expert of Wan 2.2 A14B to which this frozen LoRA is applied. If unset, `source` must have a
    LoRA for each expert that is trained."""
