"""The loss mask, which any task can take: white counts in full, and black not at all."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.functional import avg_pool3d

from vft.runs.cache_scheme import LOSS_MASK
from vft.spec import Bucket
from vft_trainer.families.encoders import ConditionEncoder, Vae
from vft_trainer.families.part import Shapes, Tensors
from vft_trainer.families.tasks.base import MASK_WEIGHTS, Role


class LossMaskEncoder(ConditionEncoder):
    """Gives each latent cell the mean of the pixels that it stands for."""

    def encode(self, pipeline: Any, inputs: Mapping[str, torch.Tensor], bucket: Bucket) -> Tensors:
        geometry = self.vae.geometry
        grey = (inputs[LOSS_MASK][0].float().mean(dim=0, keepdim=True) + 1) / 2
        frames = grey[:, geometry.frames_in_strides(grey.shape[1])]
        cells = avg_pool3d(frames, (geometry.stride, geometry.cell, geometry.cell))
        return {MASK_WEIGHTS: geometry.padded(cells.expand(1, *geometry.latent(bucket)[1:]))}

    def shapes(self, bucket: Bucket, fps: float) -> Shapes:
        _, frames, height, width = self.vae.geometry.latent(bucket)
        return {MASK_WEIGHTS: (1, frames + -frames % self.vae.geometry.patch[0], height, width)}


def loss_mask(vae: Vae) -> Role:
    return Role(LOSS_MASK, "loss mask", LossMaskEncoder(vae), is_video=True, is_optional=True, is_mask=True)
