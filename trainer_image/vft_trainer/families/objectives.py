"""How a clean latent becomes the denoiser's input and target. Always in fp32."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Protocol

import torch

from vft.errors import UserError
from vft.spec import Bucket
from vft.spec.model import Timesteps
from vft_trainer.families.part import Part

_EDGE = 1e-9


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

    @property
    def levels(self) -> tuple[float, float]:
        """The part of 0 to 1 that the denoiser serves."""
        return 0, 1


def trained_levels(timesteps: Timesteps, served: tuple[float, float]) -> tuple[float, float]:
    return max(timesteps.levels[0], served[0]), min(timesteps.levels[1], served[1])


def noise_level(quantile: float, timesteps: Timesteps, shift: float, within: tuple[float, float]) -> float:
    """The level at a quantile.

    The distribution is cut to its own range and to the levels `within`. Clamping would pile them up.
    """

    def quantile_of(level: float) -> float:
        unshifted = _inside(_shifted(level, 1 / shift))
        return normal.cdf(math.log(unshifted / (1 - unshifted))) if normal else unshifted

    normal = NormalDist() if timesteps.distribution == "logitNormal" else None
    low, high = map(quantile_of, trained_levels(timesteps, within))
    drawn = _inside(low + quantile * (high - low))
    return _shifted(1 / (1 + math.exp(-normal.inv_cdf(drawn))) if normal else drawn, shift)


def _shifted(level: float, shift: float) -> float:
    return shift * level / (1 + (shift - 1) * level)


def _inside(fraction: float) -> float:
    return min(max(fraction, _EDGE), 1 - _EDGE)
