"""What the engine and the checkpoints need of an optimizer, and the plain one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from vft.spec.resolved import Train

MOMENTS = ("exp_avg", "exp_avg_sq")

_VALUES_AT_ONCE = 1 << 24
"""Bounds an update's temporary tensors, and stays below the 32-bit sizes that kernels take."""


class Optimizer(ABC):
    """A torch optimizer, with its state shown in fp32 and in the shape of its masters."""

    parts: ClassVar[tuple[str, ...]] = MOMENTS
    """What it keeps for each weight, by their names in a checkpoint."""

    stepper: torch.optim.Optimizer
    """What DeepSpeed calls: once in a step, or under ZeRO-3 once for each master."""

    @abstractmethod
    def start(self, master: torch.Tensor) -> None:
        """Makes a master's state. The first update is too late to restore it, or to save it if skipped."""

    def read(self, master: torch.Tensor, part: str) -> torch.Tensor:
        values: torch.Tensor = self.stepper.state[master][part]
        return values

    def write(self, master: torch.Tensor, part: str, values: torch.Tensor) -> None:
        self.stepper.state[master][part].copy_(values)

    def scalars(self) -> dict[str, float]:
        """Its state that belongs to no weight, and is the same on all ranks."""
        return {}

    def restore_scalars(self, scalars: Mapping[str, float]) -> None:  # noqa: B027 (most have none)
        """The inverse of `scalars`."""

    def end_step(self, learning_rate: float) -> float:
        """Follows each step on all ranks, skipped or not. Gives the rate that the update really had."""
        return learning_rate


@dataclass
class AdamW(Optimizer):
    """AdamW with its moments in fp32."""

    stepper: torch.optim.Optimizer
    """torch's AdamW, or DeepSpeed's for the CPU."""

    def start(self, master: torch.Tensor) -> None:
        place = master.device if self.stepper.defaults.get("fused") else "cpu"
        step = torch.zeros((), device=place) if isinstance(self.stepper, torch.optim.AdamW) else 0
        self.stepper.state[master] = {"step": step} | {part: torch.zeros_like(master) for part in MOMENTS}


def settings_of(train: Train) -> dict[str, Any]:
    """By the names that torch's optimizers have for them."""
    return {
        "lr": train.learning_rate,
        "betas": (train.optimizer.beta1, train.optimizer.beta2),
        "eps": train.optimizer.epsilon,
        "weight_decay": train.optimizer.weight_decay,
    }


class SliceStepper(torch.optim.Optimizer):
    """Counts steps, and has `update` do the work: on a flat master's weights and gradient, slice by slice."""

    def __init__(
        self,
        parameters: Iterable[Any],
        settings: dict[str, Any],
        update: Callable[[torch.Tensor, torch.Tensor, slice, dict[str, Any]], None],
    ) -> None:
        super().__init__(parameters, settings)
        self._update = update

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """`update` also gets the master's state, together with the settings."""
        for group in self.param_groups:
            # Without ZeRO, DeepSpeed takes a step on zeros as it starts, before any master has its state.
            for master in (
                tensor for tensor in group["params"] if tensor.grad is not None and tensor in self.state
            ):
                self.state[master]["step"] += 1
                weights = master.view(-1)
                gradient = master.grad.reshape(-1)
                for span in slices(len(weights)):
                    self._update(weights[span], gradient[span], span, group | self.state[master])


def slices(length: int) -> list[slice]:
    return [slice(start, start + _VALUES_AT_ONCE) for start in range(0, length, _VALUES_AT_ONCE)]
