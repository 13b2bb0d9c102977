"""What the denoisers of the text-to-image families share: each token is a square of 2x2 latent cells."""

import torch
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from vft_trainer.families.denoiser import Denoiser


class PackedDenoiser(Denoiser):
    @staticmethod
    def packed(latents: torch.Tensor) -> torch.Tensor:
        return pixel_unshuffle(latents[:, :, 0], 2).flatten(2).transpose(1, 2)

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        return pixel_shuffle(prediction.transpose(1, 2).unflatten(2, (shape[3] // 2, -1)), 2)[:, :, None]
