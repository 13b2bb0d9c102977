"""The ordinary kind of diffusers pipeline: how it is put together and called, here and in a model card."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import diffusers
import torch

from vft_trainer.families.part import Config

Sound = tuple[torch.Tensor, int]
"""A waveform by channel, and its samples a second."""


@dataclass(frozen=True)
class StockPipeline:
    """The diffusers pipeline of a model and its task, and which of its components do what."""

    is_modular: ClassVar[bool] = False
    """Whether its index says where each component is, so that diffusers must not be left to find them."""

    class_name: str
    index: Config
    """The pipeline's settings, and each component's library and class, as a model_index.json has them."""
    text_components: tuple[str, ...]
    video_components: tuple[str, ...]
    """The components that encode targets and conditions."""
    denoisers: tuple[str, ...]
    """All that it needs, trained or not."""
    others: tuple[str, ...]
    """The components that only sampling needs."""
    stand_ins: Mapping[str, SimpleNamespace]

    @property
    def components(self) -> tuple[str, ...]:
        return (*self.text_components, *self.video_components, *self.denoisers, *self.others)

    def build(self, components: Mapping[str, Any]) -> Any:
        """diffusers' pipeline with only these components."""
        kind = getattr(diffusers, self.class_name)
        parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
        parts = {
            option.name: (
                None if option.default is option.empty else self.index.get(option.name, option.default)
            )
            for option in parameters
        }
        parts = {name: None if isinstance(value, list) else value for name, value in parts.items()}
        stand_ins = {name: stand_in for name, stand_in in self.stand_ins.items() if name not in components}
        pipeline = kind(**parts | stand_ins | dict(components))
        for name in stand_ins:
            setattr(pipeline, name, None)
        return pipeline

    def render(self, pipeline: Any, **keywords: Any) -> tuple[Any, Sound | None]:
        """Calls what `build` gave, for one sample: its frames as an array in [0, 1], and any sound."""
        (frames,), *sounds = pipeline(**keywords, output_type="np", return_dict=False)
        return frames, (sounds[0][0], pipeline.vocoder.config.output_sampling_rate) if sounds else None

    def building_lines(self, components: Mapping[str, str], options: str) -> list[str]:
        """Python for the model card that leaves `pipeline`, given `base`.

        `components` has an expression for each that is loaded already, and `options` are for the others.
        """
        given = "".join(f"{name}={value}, " for name, value in components.items())
        return [f"pipeline = diffusers.{self.class_name}.from_pretrained(base, {given}{options})"]

    def call_line(self, keywords: str) -> str:
        """Python for the model card that renders on a GPU."""
        return f'pipeline.to("cuda")({keywords})'
