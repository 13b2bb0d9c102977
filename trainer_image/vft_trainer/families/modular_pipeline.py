"""The modular kind of diffusers pipeline, which runs a sequence of blocks over its components.

Its own loading follows the model's index to any repository and revision, and goes on when a component fails.
So it is always built empty and handed components that are loaded already. Checked against diffusers 0.43.
"""

import itertools
import json
from collections.abc import Collection, Mapping
from typing import Any

import accelerate
import diffusers
import torch

from vft_trainer.families.stock_pipeline import Sound, StockPipeline

_OUTPUTS = ["videos", "audio", "sampling_rate"]


class ModularPipeline(StockPipeline):
    is_modular = True

    def build(self, components: Mapping[str, Any]) -> Any:
        pipeline = type(self.class_name, (_OrdinaryMethods, getattr(diffusers, self.class_name)), {})()
        pipeline.update_components(**components)
        return pipeline

    def render(self, pipeline: Any, **keywords: Any) -> tuple[Any, Sound | None]:
        (frames,), sounds, rate = map(pipeline(**keywords, output_type="np").get, _OUTPUTS)
        return frames, None if sounds is None else (sounds[0], rate)

    def building_lines(self, components: Mapping[str, str], options: str) -> list[str]:
        given = ", ".join(f"{name}={value}" for name, value in components.items())
        return [
            "manager = diffusers.ComponentsManager()",
            f"pipeline = diffusers.{self.class_name}(components_manager=manager)",
            f"pipeline.update_components({given})",
        ]

    def call_line(self, keywords: str) -> str:
        return f'manager.enable_auto_cpu_offload("cuda"); pipeline(output={json.dumps(_OUTPUTS)}, {keywords})'


class _OrdinaryMethods:
    """The methods of an ordinary pipeline that a modular one lacks, or has in name only."""

    components: Mapping[str, Any]
    _blocks: Any
    _exclude_from_cpu_offload: Collection[str] = ()

    def set_progress_bar_config(self, **options: Any) -> None:
        """diffusers' own does not reach a loop inside a choice of blocks."""
        blocks = [self._blocks]
        while blocks:
            block = blocks.pop()
            blocks += block.sub_blocks.values()
            if hasattr(block, "set_progress_bar_config"):
                block.set_progress_bar_config(**options)

    def enable_model_cpu_offload(self, device: torch.device) -> None:
        """Each model moves to the GPU when it is called, and sends the others back."""
        # Late, since it is slow to import.
        from diffusers.modular_pipelines.components_manager import custom_offload_with_hook

        hooks = [custom_offload_with_hook(name, model, device) for name, model in self._models().items()]
        for hook, other in itertools.permutations(hooks, 2):
            hook.add_other_hook(other)

    def enable_sequential_cpu_offload(self, device: torch.device) -> None:
        """Each layer moves to the GPU for its own work, except in the models that are excluded.

        A model says if it cannot be streamed. A VAE with weight norms would then give silence, and no error.
        """
        for name, model in self._models().items():
            if name in self._exclude_from_cpu_offload or not getattr(
                model, "_supports_group_offloading", True
            ):
                model.to(device)
            else:
                accelerate.cpu_offload(model, device)

    def _models(self) -> dict[str, torch.nn.Module]:
        return {name: model for name, model in self.components.items() if isinstance(model, torch.nn.Module)}
