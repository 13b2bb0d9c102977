"""How a clean latent becomes the denoiser's input and target. Always in fp32."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Protocol

import torch

from vft.errors import UserError
from vft.spec.model import Timesteps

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
    """The scheduler's own `add_noise` is avoided: it rounds its table to the sample's precision."""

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


def noise_level(quantile: float, timesteps: Timesteps, shift: float, within: tuple[float, float]) -> float:
    """The distribution is cut to the levels `within`, not clamped, which would pile levels up at an end."""

    def quantile_of(level: float) -> float:
        unshifted = _inside(_shifted(level, 1 / shift))
        return normal.cdf(math.log(unshifted / (1 - unshifted))) if normal else unshifted

    normal = NormalDist() if timesteps.distribution == "logitNormal" else None
    low, high = map(quantile_of, within)
    drawn = _inside(low + quantile * (high - low))
    return _shifted(1 / (1 + math.exp(-normal.inv_cdf(drawn))) if normal else drawn, shift)


def _shifted(level: float, shift: float) -> float:
    return shift * level / (1 + (shift - 1) * level)


def _inside(fraction: float) -> float:
    return min(max(fraction, _EDGE), 1 - _EDGE)
