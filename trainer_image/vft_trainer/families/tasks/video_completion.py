"""Extension and inpainting: some of the target's own cells stay clean, at timestep 0 and outside the loss.

Both are for denoisers whose tokens are single cells.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn.functional import pad

from vft.spec import Bucket
from vft.spec.model import USUAL_GIVEN_FRAMES
from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import ConditionEncoder, Vae, as_picture
from vft_trainer.families.part import Shapes, Tensors
from vft_trainer.families.tasks.base import (
    CONTROL_MASK,
    GIVEN_VIDEO,
    LATENT,
    Conditioner,
    Conditions,
    Inputs,
    Role,
    TrainingTask,
)
from vft_trainer.families.tasks.video_to_video import ClipEncoder

_NEW_CELLS = "new_mask"
"""The name of an inpainting mask's tensor in its cache entry. It is true where a cell is made anew."""


def _given_video(vae: Vae) -> Role:
    """Only a prompt has a file for it, so it has no cache entry."""
    role = Role(GIVEN_VIDEO, "video", ClipEncoder(vae), is_video=True, is_optional=True)
    return replace(role, pipeline_keyword="conditions")


class VideoExtension(TrainingTask):
    """The VAE is causal, so the start of a clip's latent is the latent of the clip's start."""

    name = "videoExtension"

    def __init__(
        self, pipeline: str, vae: Vae, conditioner: Conditioner, given_frames: int = USUAL_GIVEN_FRAMES
    ) -> None:
        super().__init__(pipeline, replace(_given_video(vae), last_frames=given_frames))
        self.conditioner = partial(conditioner, given_frames=given_frames)
        self.size_rule = f", since a clip must be longer than model.givenFrames, which is {given_frames}"
        self._given_latent_frames = (given_frames - 1) // vae.geometry.stride + 1

    def nearest_frames(self, frames: int, multiple: int) -> int:
        return max(super().nearest_frames(frames, multiple), self._given_latent_frames * multiple + 1)

    def completed(self, conditions: Conditions, clean: torch.Tensor) -> Conditions:
        given = {LATENT: clean[:, : self._given_latent_frames]}
        return {**super().completed(conditions, clean), GIVEN_VIDEO: given}

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        given, rest = inputs.conditions[GIVEN_VIDEO][LATENT], self.generated(inputs.noisy)
        timestep = pad(inputs.timestep[:, None].expand(-1, rest[0, 0].numel()), (given[0, 0].numel(), 0))
        return DenoiserInput(torch.cat([given, rest], dim=2), timestep, inputs.text)

    def generated(self, latents: torch.Tensor) -> torch.Tensor:
        return latents[:, :, self._given_latent_frames :]


def cells_made_anew(mask: Any, cell: int, stride: int) -> Any:
    """A latent cell is made anew if any of its pixels is white in the mask, which is a list of pictures."""
    import numpy as np

    is_white = torch.stack([torch.tensor(np.array(picture.convert("L"))) > 127 for picture in mask])
    # The first frame has a latent frame of its own.
    frames = torch.cat([is_white[:1]] * (stride - 1) + [is_white]).float()
    return torch.nn.functional.max_pool3d(frames[None], (stride, cell, cell))[0].bool()


class InpaintingMaskEncoder(ConditionEncoder):
    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        geometry = self.vae.geometry
        pictures = [as_picture(frame) for frame in inputs[CONTROL_MASK].split(1, dim=2)]
        cells = cells_made_anew(pictures, geometry.cell, geometry.stride)
        return {_NEW_CELLS: cells.expand(1, *geometry.latent(bucket)[1:]).contiguous()}

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        return {_NEW_CELLS: (1, *self.vae.geometry.latent(bucket)[1:])}


class VideoInpainting(TrainingTask):
    """A mask that is white around the picture's edges makes this outpainting."""

    name = "videoInpainting"
    conditioner_helpers = (cells_made_anew,)

    def __init__(self, pipeline: str, vae: Vae, conditioner: Conditioner) -> None:
        mask = Role(CONTROL_MASK, "control mask", InpaintingMaskEncoder(vae), is_video=True, is_mask=True)
        super().__init__(pipeline, _given_video(vae), replace(mask, pipeline_keyword="conditions"))
        self.conditioner = partial(conditioner, cell=vae.geometry.cell, stride=vae.geometry.stride)

    def completed(self, conditions: Conditions, clean: torch.Tensor) -> Conditions:
        return {**super().completed(conditions, clean), GIVEN_VIDEO: {LATENT: clean}}

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        is_new = inputs.conditions[CONTROL_MASK][_NEW_CELLS]
        latents = torch.where(is_new, inputs.noisy, inputs.conditions[GIVEN_VIDEO][LATENT])
        return DenoiserInput(latents, inputs.timestep[:, None] * is_new.flatten(1), inputs.text)

    def loss_weights(self, conditions: Conditions, mask_floor: float) -> torch.Tensor:
        return super().loss_weights(conditions, mask_floor) * conditions[CONTROL_MASK][_NEW_CELLS]
