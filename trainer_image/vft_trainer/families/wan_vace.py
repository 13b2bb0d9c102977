"""Wan VACE, which has a second row of blocks for its control video."""

from dataclasses import replace
from typing import Any

from vft.spec.resolved_data import Data
from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.limits import Defaults
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.families.tasks.control_to_video import ControlToVideo
from vft_trainer.families.wan import Wan, WanDenoiser, WanLimits


class VaceDenoiser(WanDenoiser):
    class_name = "WanVACETransformer3DModel"
    token_states = ("hidden_states", "control_hidden_states")

    def entry_blocks(self, module: Any) -> list[Any]:
        return [module.vace_blocks[0], module.blocks[0]]

    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        scales = batch.latents.new_ones(len(self.config.denoiser["vace_layers"]))
        return super().arguments(module, batch, data) | {"control_hidden_states_scale": scales}


class VaceLimits(WanLimits):
    @property
    def defaults(self) -> Defaults:
        """Wan's defaults, with adapters on the control blocks alone, since VACE's makers train only those."""
        usual = super().defaults
        return replace(usual, lora_targets=tuple(f"vace_blocks.*.{name}" for name in usual.lora_targets))


class WanVace(Wan):
    name = "wan-vace"
    encoders_of = Wan.name
    pipelines = ("WanVACEPipeline",)
    parts = replace(Wan.parts, denoiser=VaceDenoiser, limits=VaceLimits)

    def _tasks(self) -> list[TrainingTask]:
        return [ControlToVideo("WanVACEPipeline", self.vae)]
