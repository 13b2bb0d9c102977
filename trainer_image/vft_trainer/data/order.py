"""Which examples each step sees: a pure function of the seed and the step, whatever the number of ranks."""

import collections
import math
from collections.abc import Iterator, Sequence
from typing import TypeVar

from vft.spec.resolved import Train
from vft_trainer.data.example import Example
from vft_trainer.runtime.hashing import seed_for

T = TypeVar("T")


class Order:
    """The steps of a run.

    Each has one bucket, whose last batch is filled up from its start, never dropped.
    """

    def __init__(self, examples: Sequence[Example], train: Train) -> None:
        self._seed = train.seed
        self._batch = train.global_batch_size
        self._buckets = collections.defaultdict(list)
        for example in examples:
            self._buckets[example.bucket.shape].append(example)
        self._epoch_steps = sum(math.ceil(len(each) / self._batch) for each in self._buckets.values())
        self.total_steps = train.steps or (train.epochs or 0) * self._epoch_steps

    def after(self, done: int) -> Iterator[tuple[int, list[Example]]]:
        """The remaining steps with their examples. Steps count from 1."""
        batches: list[list[Example]] = []
        for step in range(done, self.total_steps):
            epoch, position = divmod(step, self._epoch_steps)
            if position == 0 or not batches:
                batches = self._epoch(epoch)
            yield step + 1, batches[position]

    def _epoch(self, epoch: int) -> list[list[Example]]:
        batches = []
        for shape, examples in self._buckets.items():
            shuffled = _shuffled(examples, self._seed, epoch, shape)
            for start in range(0, len(shuffled), self._batch):
                batches.append([shuffled[(start + slot) % len(shuffled)] for slot in range(self._batch)])
        return _shuffled(batches, self._seed, epoch)


def _shuffled(items: list[T], *seed: object) -> list[T]:
    """Shuffles by sorting on a hash, which is alike in every release of every library."""
    return [items[place] for place in sorted(range(len(items)), key=lambda place: seed_for(*seed, place))]
