"""Prodigy, which finds its own step size (Mishchenko and Defazio, arXiv:2306.06101), made right on shards.

The step size follows from two sums over all weights. They are added up over the masters and the ranks, and
change it once in a step. It has the bias correction and the safeguard for warm-up that its authors advise
for diffusion models.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from vft_trainer.engine.optimizers.base import MOMENTS, Optimizer, SliceStepper

_FIRST_DISTANCE = 1e-6


class Prodigy(Optimizer):
    parts = (*MOMENTS, "gradient_sum", "initial_weight")

    def __init__(
        self,
        parameters: Iterable[Any],
        settings: dict[str, Any],
        sum_over_shards: Callable[[torch.Tensor], torch.Tensor],
    ) -> None:
        self.stepper = SliceStepper(parameters, settings, self._update)
        self._sum_over_shards = sum_over_shards
        self._beta3 = math.sqrt(settings["betas"][1])
        self._distance = _FIRST_DISTANCE
        """The paper's d: a lower bound on how far the weights have to go, and the size of a step."""
        self._numerator = 0.0
        self._sums: list[torch.Tensor] = []

    def start(self, master: torch.Tensor) -> None:
        self.stepper.state[master] = {"step": 0} | {
            part: master.new_zeros(master.numel()) for part in self.parts
        }

    def scalars(self) -> dict[str, float]:
        return {"distance": self._distance, "numerator": self._numerator}

    def restore_scalars(self, scalars: Mapping[str, float]) -> None:
        self._distance = scalars["distance"]
        self._numerator = scalars["numerator"]

    def end_step(self, learning_rate: float) -> float:
        rate = learning_rate * self._distance
        if self._sums:  # All ranks skip an update, or none.
            gain, denominator = self._sum_over_shards(torch.stack(self._sums).sum(dim=0).cpu()).tolist()
            self._sums.clear()
            self._numerator = self._beta3 * self._numerator + gain
            if denominator:
                self._distance = max(self._distance, self._numerator / denominator)
        return rate

    def _update(
        self, weights: torch.Tensor, gradient: torch.Tensor, span: slice, state: dict[str, Any]
    ) -> None:
        mean, square, gradient_sum, initial = (state[part][span] for part in self.parts)
        step = state["step"]
        if step == 1:
            initial.copy_(weights)
        beta1, beta2 = state["betas"]
        distance = self._distance
        rate = distance * state["lr"] * math.sqrt(1 - beta2**step) / (1 - beta1**step)
        growth = distance / _FIRST_DISTANCE  # In both sums, where it keeps small values from vanishing.

        gradient_sum.mul_(self._beta3).add_(gradient, alpha=growth * distance)
        gain = growth * rate * (initial - weights).mul_(gradient).sum(dtype=torch.float64)
        self._sums.append(torch.stack([gain, gradient_sum.abs().sum(dtype=torch.float64)]))

        mean.mul_(beta1).add_(gradient, alpha=distance * (1 - beta1))
        square.mul_(beta2).addcmul_(gradient, gradient, value=distance**2 * (1 - beta2))
        weights.mul_(1 - rate * state["weight_decay"])
        weights.addcdiv_(mean, square.sqrt().add_(distance * state["eps"]), value=-rate)
