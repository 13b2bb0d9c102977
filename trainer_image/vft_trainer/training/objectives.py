"""How a clean latent becomes the denoiser's input and target. Always in fp32."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch

from vft.errors import UserError


@dataclass(frozen=True)
class Noised:
    latent: torch.Tensor
    timestep: torch.Tensor
    target: torch.Tensor


class Objective(Protocol):
    def noise(self, clean: torch.Tensor, noise: torch.Tensor, quantile: float) -> Noised:
        """`quantile`, in [0, 1), picks the timestep from the objective's distribution."""


class DiscreteDiffusion:
    """The scheduler's own `add_noise` is avoided: it rounds its table to the sample's precision."""

    def __init__(self, scheduler: Any) -> None:
        self._alphas: torch.Tensor = scheduler.alphas_cumprod.double()
        self._predicts: str = scheduler.config.prediction_type
        if self._predicts not in {"v_prediction", "epsilon"}:
            raise UserError(
                f"the model's scheduler has prediction_type {self._predicts}, which is not supported"
            )

    def noise(self, clean: torch.Tensor, noise: torch.Tensor, quantile: float) -> Noised:
        timestep = int(quantile * len(self._alphas))
        alpha = self._alphas[timestep].item()
        signal, spread = alpha**0.5, (1 - alpha) ** 0.5
        # CogVideoX's authors weight the error on the clean latent by 1 / (1 - alpha), which is this on v.
        target = signal * noise - spread * clean if self._predicts == "v_prediction" else noise
        return Noised(signal * clean + spread * noise, torch.tensor(timestep), target)
