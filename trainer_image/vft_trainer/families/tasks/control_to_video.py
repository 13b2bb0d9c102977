"""Control-to-video, as VACE does it: a clip from a control video, a mask for that, and reference pictures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import interpolate, pad, pixel_unshuffle

from vft.spec import Bucket
from vft_trainer.families.denoiser import DenoiserInput
from vft_trainer.families.encoders import ConditionEncoder, Vae
from vft_trainer.families.part import Shapes, Tensors
from vft_trainer.families.tasks.base import (
    CONTROL_MASK,
    CONTROL_VIDEO,
    Conditions,
    Inputs,
    Role,
    TrainingTask,
    reference_roles,
)
from vft_trainer.families.tasks.image_to_video import PictureEncoder

_MOST_REFERENCES = 8


class ControlEncoder(ConditionEncoder):
    """Encodes apart what is to be kept of the control video, and what is to be generated anew."""

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        video = inputs[CONTROL_VIDEO]
        grey = (
            (inputs[CONTROL_MASK][:, :1] + 1) / 2 if CONTROL_MASK in inputs else torch.ones_like(video[:, :1])
        )
        grey = grey.expand_as(video[:, :1])
        is_new = grey > 0.5
        # A cell has a channel for each of its pixels.
        cells = pixel_unshuffle(grey[0].transpose(0, 1), self.vae.geometry.cell).transpose(0, 1)
        size = self.vae.geometry.latent(bucket)[1:]
        return {
            "inactive": self.latent(pipeline, video * ~is_new),
            "reactive": self.latent(pipeline, video * is_new),
            "cells": (255 * interpolate(cells[None].float(), size, mode="nearest-exact")[0]).round().byte(),
        }

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        latent = self.vae.geometry.latent(bucket)
        return {"inactive": latent, "reactive": latent, "cells": (self.vae.geometry.cell**2, *latent[1:])}


class FramedReferenceEncoder(PictureEncoder):
    """A reference is kept whole, in the middle of a white frame of the target's size."""

    def size(self, bucket: Bucket, aspect: float) -> tuple[int, int]:
        """In whole cells, since the stock pipeline would stretch it to those."""
        height, cell = min(bucket.height, bucket.width / aspect), self.vae.geometry.cell
        return max(round(height / cell), 1) * cell, max(round(height * aspect / cell), 1) * cell

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        ((name, pixels),) = inputs.items()
        down, across = bucket.height - pixels.shape[3], bucket.width - pixels.shape[4]
        framed = pad(pixels, (across // 2, across - across // 2, down // 2, down - down // 2), value=1)
        return super().encode(pipeline, {name: framed}, bucket)


class ControlToVideo(TrainingTask):
    """Each reference is a further latent frame in front, which is noised and predicted as the others are."""

    name = "controlToVideo"

    def __init__(self, pipeline: str, vae: Vae) -> None:
        video = Role(
            CONTROL_VIDEO, "control video", ControlEncoder(vae), is_video=True, pipeline_keyword="video"
        )
        mask = replace(video, name=CONTROL_MASK, noun="control mask", pipeline_keyword="mask")
        super().__init__(
            pipeline,
            video,
            replace(mask, is_optional=True, is_mask=True, joined_to=CONTROL_VIDEO),
            *reference_roles(FramedReferenceEncoder(vae), "reference_images", least=0, most=_MOST_REFERENCES),
        )

    def clean(self, latent: torch.Tensor, conditions: Conditions) -> torch.Tensor:
        """The pipeline puts each reference in front of those before it."""
        return torch.cat(
            [*(reference.float() for reference in reversed(self.references(conditions))), latent], dim=1
        )

    def denoiser_input(self, inputs: Inputs) -> DenoiserInput:
        entry = inputs.conditions[CONTROL_VIDEO]
        cells = entry["cells"].to(inputs.noisy.dtype) / 255
        control = torch.cat([entry["inactive"], entry["reactive"], cells], dim=1)
        for latent in self.references(inputs.conditions):
            control = torch.cat(
                [pad(latent, (0, 0, 0, 0, 0, 0, 0, control.shape[1] - latent.shape[1])), control], 2
            )
        return replace(super().denoiser_input(inputs), keywords={"control_hidden_states": control})
