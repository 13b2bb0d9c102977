"""What the denoisers of the text-to-image families share: each token is a square of 2x2 latent cells."""

import torch
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from vft_trainer.families.denoiser import Denoiser, DenoiserInput


class PackedDenoiser(Denoiser):
    @staticmethod
    def packed(batch: DenoiserInput) -> torch.Tensor:
        """The noisy latents' tokens, and then each reference's."""
        pictures = (batch.latents, *batch.references)
        return torch.cat(
            [pixel_unshuffle(picture[:, :, 0], 2).flatten(2).transpose(1, 2) for picture in pictures], 1
        )

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        rows, columns = shape[3] // 2, shape[4] // 2
        squares = prediction[:, : rows * columns].transpose(1, 2).unflatten(2, (rows, columns))
        return pixel_shuffle(squares, 2)[:, :, None]
