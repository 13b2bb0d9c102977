"""The learning rate at each step."""

import math
from dataclasses import dataclass

from vft.common.errors import UserError
from vft.runs.manifests import CheckpointManifest
from vft.runs.run_record import Run
from vft.spec.resolved import Train


@dataclass(frozen=True)
class Decay:
    start: int
    """The last step that has the full rate, unless the warm-up lasts longer."""
    end: int


@dataclass(frozen=True)
class Schedule:
    train: Train
    decays: tuple[Decay, ...]
    """In order. A constant rate has none."""

    @classmethod
    def of(cls, train: Train, *, total: int, resumed: CheckpointManifest | None) -> "Schedule":
        """The schedule of a run that ends at step `total`, and goes on from the `resumed` checkpoint.

        A decay that has begun keeps its course. The steps that a longer run adds after it get a decay of
        their own, from the full rate, so the weights do not depend on when the run was made longer.
        """
        if train.schedule.shape == "constant":
            return cls(train, ())
        stated_end = train.schedule.decay_steps
        if resumed is None or resumed.step == 0 or (stated_end and stated_end <= resumed.step):
            return cls(train, (Decay(0, stated_end or total),))
        if resumed.horizon is None:
            return cls(train, (Decay(resumed.step + 1, stated_end or total),))
        begun = Decay(resumed.decay_start, stated_end or resumed.horizon)
        if stated_end or total <= begun.end:
            return cls(train, (begun,))
        return cls(train, (begun, Decay(max(begun.end, resumed.step) + 1, total)))

    def decay_at(self, step: int) -> Decay | None:
        begun = [decay for decay in self.decays if decay.start <= step]
        return begun[-1] if begun else next(iter(self.decays), None)

    def stored_at(self, step: int) -> tuple[int, int | None]:
        """The start and the end of the decay, which this step's checkpoint keeps for `of`."""
        decay = self.decay_at(step)
        return (decay.start, decay.end) if decay else (0, None)

    def rate(self, step: int) -> float:
        peak = self.train.learning_rate
        warmup = self.train.warmup_steps
        schedule = self.train.schedule
        decay = self.decay_at(step)
        if decay is None or step <= (start := max(decay.start, warmup)):
            return peak * min(step / (warmup or 1), 1)
        length = max(decay.end - start, 1)
        along = min((step - start) / length, 1)
        cycles = 1 + (schedule.restarts or 0)
        # A cycle's last step is its lowest, so this rounds in whole numbers.
        along = along * cycles - min(((step - start) * cycles - 1) // length, cycles - 1)
        left = (1 + math.cos(math.pi * along)) / 2 if schedule.shape == "cosine" else 1 - along
        return peak * (schedule.final_fraction + (1 - schedule.final_fraction) * left)


def refuse_to_go_on_at_rate_zero(run: Run, *, done: int, total: int) -> None:
    """Raises if steps are asked for, or a new rate, when the stated decay has already fallen to zero."""
    train = run.spec.train
    end = train.schedule.decay_steps
    if (
        train.schedule.shape == "constant"
        or train.schedule.final_fraction
        or not (end and end <= done < total)
    ):
        return
    used = run.history_up_to(done)[-1].spec.train
    if any(
        getattr(train, name) != getattr(used, name)
        for name in ("steps", "epochs", "learning_rate", "schedule")
    ):
        raise UserError(
            f"train.schedule.decaySteps is {end} and finalFraction is 0, so steps {done + 1} to {total} would"
            " have a learning rate of 0; raise decaySteps, or remove it"
        )
