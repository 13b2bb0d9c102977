"""Image-to-video: a clip from its caption and its first frame. Models take that frame in one of two ways."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import pad

from vft.runfiles import FIRST_FRAME
from vft.spec import Bucket
from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import ConditionEncoder, Vae
from vft_trainer.families.part import Shapes, Tensors
from vft_trainer.families.tasks.base import Conditions, Inputs, Role, TrainingTask

LATENT = "picture"
"""The name of the first frame's latent in its cache entry."""


class FirstFrameEncoder(ConditionEncoder):
    """Encodes the frame as a clip of its own."""

    def encode(self, pipeline: Any, pixels: torch.Tensor, bucket: Bucket) -> Tensors:
        return {LATENT: self.vae.encode(pipeline.vae, pixels)[0]["mean"]}

    def shapes(self, bucket: Bucket) -> Shapes:
        return {LATENT: self.vae.geometry.latent(bucket.but(frames=1))}


def _first_frame(encoder: FirstFrameEncoder) -> Role:
    return Role(FIRST_FRAME, "first frame", encoder, pipeline_keyword="image")


class ImageToVideo(TrainingTask):
    name = "imageToVideo"

    def nearest_frames(self, frames: int, multiple: int) -> int:
        return max(super().nearest_frames(frames, multiple), multiple + 1)


class ConcatenatedImageToVideo(ImageToVideo):
    """The first frame's latent, padded with zeros, joins the noisy one as further channels."""

    def __init__(
        self,
        pipeline: str,
        encoder: FirstFrameEncoder,
        *,
        mask_channels: int = 0,
        keywords: Mapping[str, str] | None = None,
    ) -> None:
        """`mask_channels` come between the two, and mark the first frame.

        `keywords` names the denoiser's argument for each further tensor of the encoder's.
        """
        super().__init__(pipeline, replace(_first_frame(encoder), target_frames=slice(1)))
        self._mask_channels = mask_channels
        self._keywords = keywords or {}

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        first_frame = inputs.conditions[FIRST_FRAME]
        batch, _, frames, height, width = inputs.noisy.shape
        mask = inputs.noisy.new_ones(batch, self._mask_channels, 1, height, width)
        joined = (pad(each, (0, 0, 0, 0, 0, frames - each.shape[2])) for each in (mask, first_frame[LATENT]))
        keywords = {keyword: first_frame[name] for name, keyword in self._keywords.items()}
        return DenoiserInput(
            torch.cat([inputs.noisy, *joined], dim=1), inputs.timestep, inputs.text, keywords
        )


class InPlaceImageToVideo(ImageToVideo):
    """The first frame's latent takes the first latent frame's place, at timestep 0 and outside the loss."""

    def __init__(self, pipeline: str, vae: Vae) -> None:
        super().__init__(pipeline, replace(_first_frame(FirstFrameEncoder(vae)), is_optional=True))
        self._cells_a_token = vae.geometry.patch[1] ** 2

    def completed(self, conditions: Conditions, clean: torch.Tensor) -> Conditions:
        """These VAEs are causal, so the target's own first latent frame needs no entry."""
        latent = conditions[FIRST_FRAME][LATENT].float() if FIRST_FRAME in conditions else clean[:, :1]
        return {**super().completed(conditions, clean), FIRST_FRAME: {LATENT: latent}}

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        frames, height, width = inputs.noisy.shape[2:]
        tokens_a_frame = height * width // self._cells_a_token
        timestep = inputs.timestep[:, None].repeat(1, frames * tokens_a_frame)
        timestep[:, :tokens_a_frame] = 0
        latents = torch.cat([inputs.conditions[FIRST_FRAME][LATENT], inputs.noisy[:, :, 1:]], dim=2)
        return DenoiserInput(latents, timestep, inputs.text)

    def masked(self, squared_error: torch.Tensor, conditions: Conditions) -> torch.Tensor:
        return super().masked(squared_error, conditions)[:, :, 1:]
