"""The learning rate at each step."""

import math
from dataclasses import dataclass

from vft.spec.resolved import Train


@dataclass(frozen=True)
class Schedule:
    train: Train
    horizon: int | None
    """The step at which the decay ends, if there is one."""

    @classmethod
    def of(cls, train: Train, *, total: int, earlier: int | None) -> "Schedule":
        """The run's schedule.

        One that is made longer keeps its `earlier` horizon, or its rate would jump up.
        """
        decays = train.schedule.shape != "constant"
        return cls(train, (train.schedule.decay_steps or earlier or total) if decays else None)

    def rate(self, step: int) -> float:
        peak = self.train.learning_rate
        warmup = self.train.warmup_steps
        schedule = self.train.schedule
        if step <= warmup or self.horizon is None:
            return peak * min(step / (warmup or 1), 1)
        length = max(self.horizon - warmup, 1)
        along = min((step - warmup) / length, 1)
        cycles = 1 + (schedule.restarts or 0)
        # A cycle's last step is its lowest, so this rounds in whole numbers.
        along = along * cycles - min(((step - warmup) * cycles - 1) // length, cycles - 1)
        left = (1 + math.cos(math.pi * along)) / 2 if schedule.shape == "cosine" else 1 - along
        return peak * (schedule.final_fraction + (1 - schedule.final_fraction) * left)
