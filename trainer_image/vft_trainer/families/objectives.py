"""How a clean latent becomes the denoiser's input and target. Always in fp32."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch

from vft.common.errors import UserError
from vft.spec import Bucket
from vft_trainer.families.part import Part


@dataclass(frozen=True)
class Noised:
    latent: torch.Tensor
    timestep: torch.Tensor
    target: torch.Tensor


class Objective(Protocol):
    def noise(self, clean: torch.Tensor, noise: torch.Tensor, level: float) -> Noised:
        """`level` runs from 0, clean, to 1, pure noise."""


class RectifiedFlow:
    def noise(self, clean: torch.Tensor, noise: torch.Tensor, level: float) -> Noised:
        return Noised((1 - level) * clean + level * noise, torch.tensor(1000.0 * level), noise - clean)


class DiscreteDiffusion:
    """Diffusion by a scheduler's table.

    Its own `add_noise` would round the table to the latent's precision.
    """

    def __init__(self, scheduler: Any) -> None:
        self._alphas: torch.Tensor = scheduler.alphas_cumprod.double()
        self._predicts: str = scheduler.config.prediction_type
        if self._predicts not in {"v_prediction", "epsilon"}:
            raise UserError(
                f"the model's scheduler has prediction_type {self._predicts}, which is not supported"
            )

    def noise(self, clean: torch.Tensor, noise: torch.Tensor, level: float) -> Noised:
        timestep = min(int(level * len(self._alphas)), len(self._alphas) - 1)
        alpha = self._alphas[timestep].item()
        signal, spread = alpha**0.5, (1 - alpha) ** 0.5
        # CogVideoX's authors weight the error on the clean latent by 1 / (1 - alpha), which is this on v.
        target = signal * noise - spread * clean if self._predicts == "v_prediction" else noise
        return Noised(signal * clean + spread * noise, torch.tensor(timestep), target)


class NoiseSchedule(Part):
    """The part of a family that knows how it is noised. By default, as a flow model's sampler is."""

    draws_sound_level: ClassVar[bool] = True
    """Whether training gives any sound a noise level of its own. If not, it has its `sound_level`."""

    def objective(self) -> Objective:
        return RectifiedFlow()

    def shift(self, bucket: Bucket) -> float:
        """The timestep shift. A dynamic one grows with the tokens, but no further than its `max_shift`."""
        config = self.config.scheduler
        if not config["use_dynamic_shifting"]:
            return float(config["shift"])
        least, most = config["base_image_seq_len"], config["max_image_seq_len"]
        along = min((self.geometry.tokens(bucket) - least) / (most - least), 1)
        return math.exp(config["base_shift"] + along * (config["max_shift"] - config["base_shift"]))

    def sound_shift(self, tokens: int) -> float:
        """The timestep shift of a sound of so many tokens, in a family that makes sound."""
        return 1

    def sound_level(self, level: float) -> float:
        """The noise level that the sound has in sampling, while the video has this one."""
        return level

    @property
    def levels(self) -> tuple[float, float]:
        """The part of 0 to 1 that the denoiser serves."""
        return 0, 1
