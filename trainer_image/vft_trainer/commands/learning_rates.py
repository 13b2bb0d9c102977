"""The learning rates of the steps that a run has left, as `vft check` shows them."""

import itertools

from vft.common.records import Record
from vft.runs import record_files
from vft.runs.manifests import CheckpointManifest
from vft.store import Store
from vft_trainer.checkpoints.retention import committed_steps, manifest_key
from vft_trainer.training.schedule import Schedule


class RateStretch(Record):
    """Steps over which the learning rate follows one shape."""

    from_step: int
    to_step: int
    first_rate: float
    last_rate: float
    shape: str

    def __str__(self) -> str:
        steps = f"steps {self.from_step:,} to {self.to_step:,}"
        if self.shape == "constant":
            return f"{steps}: {self.first_rate:.3g}"
        return f"{steps}: from {self.first_rate:.3g} to {self.last_rate:.3g}, {self.shape}"


def newest_checkpoint(output: Store) -> CheckpointManifest | None:
    steps = reversed(committed_steps(output))
    manifests = (record_files.find_intact(output, manifest_key(step), CheckpointManifest) for step in steps)
    return next(filter(None, manifests), None)


def rate_stretches(schedule: Schedule, *, done: int, total: int) -> list[RateStretch]:
    settings = schedule.train.schedule
    warmup = schedule.train.warmup_steps
    ends = {warmup, *(step for decay in schedule.decays for step in (decay.start - 1, decay.end))}
    ends = {done, total, *(step for step in ends if done < step < total)}

    def shape(first: int) -> str:
        decay = schedule.decay_at(first)
        if first <= warmup:
            return "warming up"
        if decay is None or first > decay.end:
            return "constant"
        return f"{settings.shape} in {settings.restarts + 1} cycles" if settings.restarts else settings.shape

    return [
        RateStretch(
            from_step=before + 1,
            to_step=last,
            first_rate=schedule.rate(before + 1),
            last_rate=schedule.rate(last),
            shape=shape(before + 1),
        )
        for before, last in itertools.pairwise(sorted(ends))
    ]
