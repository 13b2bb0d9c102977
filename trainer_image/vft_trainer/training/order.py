"""Which samples each step sees: a pure function of the seed and the step, whatever the number of ranks."""

import collections
import functools
import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from vft.errors import UserError
from vft.spec.resolved import ResolvedSpec, Train
from vft_trainer.data.samples import Sample
from vft_trainer.digest import seed_for

T = TypeVar("T")

_STAND_INS = 4


@dataclass(frozen=True)
class Split:
    training: list[Sample]
    held_out: list[Sample]

    @functools.cached_property
    def stand_ins(self) -> list[Sample]:
        """The training clips whose loss is measured when none is held out."""
        return heapq.nsmallest(_STAND_INS, self.training, key=lambda sample: seed_for("holdout", sample.path))


def hold_out(samples: Sequence[Sample], spec: ResolvedSpec) -> Split:
    """The choice ignores the seed, so that runs on the same clips have losses that can be compared."""
    count, paths = spec.validation.holdout_clips, {sample.path for sample in samples}
    if count >= len(paths):
        raise UserError(f"validation.holdoutClips is {count}, which leaves none of {len(paths)} to train on")
    chosen = set(heapq.nsmallest(count, paths, key=lambda path: seed_for("holdout", path)))
    held_out = {sample.path: sample for sample in samples if sample.path in chosen}
    return Split([sample for sample in samples if sample.path not in chosen], list(held_out.values()))


class Order:
    """A step's samples share a bucket. A bucket's last batch is filled up from its start, never dropped."""

    def __init__(self, samples: Sequence[Sample], train: Train) -> None:
        self._seed, self._batch = train.seed, train.global_batch_size
        self._buckets = collections.defaultdict(list)
        for sample in samples:
            self._buckets[sample.frames, sample.height, sample.width].append(sample)
        self._epoch_steps = sum(math.ceil(len(each) / self._batch) for each in self._buckets.values())
        self.total_steps = train.steps or (train.epochs or 0) * self._epoch_steps

    def after(self, done: int) -> Iterator[tuple[int, list[Sample]]]:
        """The remaining steps with their samples. Steps count from 1."""
        batches: list[list[Sample]] = []
        for step in range(done, self.total_steps):
            epoch, position = divmod(step, self._epoch_steps)
            if position == 0 or not batches:
                batches = self._epoch(epoch)
            yield step + 1, batches[position]

    def _epoch(self, epoch: int) -> list[list[Sample]]:
        batches = []
        for shape, samples in self._buckets.items():
            shuffled = _shuffled(samples, self._seed, epoch, shape)
            for start in range(0, len(shuffled), self._batch):
                batches.append([shuffled[(start + slot) % len(shuffled)] for slot in range(self._batch)])
        return _shuffled(batches, self._seed, epoch)


def _shuffled(items: list[T], *seed: object) -> list[T]:
    """Sorting by a hash shuffles alike in every release of every library."""
    return [items[place] for place in sorted(range(len(items)), key=lambda place: seed_for(*seed, place))]
