"""In-context video: a clip from a reference video, whose clean tokens lie beside the target's."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from vft.spec import Bucket
from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import ConditionEncoder, Vae
from vft_trainer.families.part import Shapes, Tensors
from vft_trainer.families.tasks.base import (
    CONTROL_VIDEO,
    LATENT,
    Conditioner,
    Inputs,
    Role,
    TrainingTask,
    with_clean_references,
)


class ClipEncoder(ConditionEncoder):
    """Encodes a clip that is as long as its target, and whose sides are shorter by a factor."""

    def __init__(self, vae: Vae, downscale: int = 1) -> None:
        super().__init__(vae)
        self._downscale = downscale

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        (pixels,) = inputs.values()
        return {LATENT: self.latent(pipeline, pixels)}

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        channels, frames, height, width = self.vae.geometry.latent(bucket)
        return {LATENT: (channels, frames, height // self._downscale, width // self._downscale)}


class VideoToVideo(TrainingTask):
    name = "videoToVideo"

    def __init__(
        self, pipeline: str, vae: Vae, conditioner: Conditioner, reference_downscale: int = 1
    ) -> None:
        reference = Role(
            CONTROL_VIDEO,
            "reference video",
            ClipEncoder(vae, reference_downscale),
            is_video=True,
            pipeline_keyword="reference_conditions",
            downscale=reference_downscale,
            must_differ=True,
        )
        super().__init__(pipeline, reference)
        self.conditioner = partial(conditioner)
        self._downscale = reference_downscale
        if reference_downscale > 1:
            side = reference_downscale * vae.geometry.cell
            self.size_rule = f", since model.referenceDownscale needs sides that are multiples of {side}"

    def size_keywords(self, bucket: Bucket) -> dict[str, Any]:
        return super().size_keywords(bucket) | {"reference_downscale_factor": self._downscale}

    def header_fields(self) -> dict[str, int]:
        """Under both of the names that the LTX trainer writes."""
        return dict.fromkeys(
            ("reference_downscale_factor", "reference_spatial_scale_factor"), self._downscale
        )

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        reference = inputs.conditions[CONTROL_VIDEO][LATENT]
        return with_clean_references(super().denoiser_input(inputs), [reference])
