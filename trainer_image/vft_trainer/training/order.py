"""Which samples each step sees: a pure function of the seed and the step, whatever the number of ranks."""

import collections
import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vft.errors import UserError
from vft.spec.resolved import ResolvedSpec, Train
from vft_trainer.data.samples import Sample
from vft_trainer.digest import seed_for


@dataclass(frozen=True)
class Split:
    training: list[Sample]
    held_out: list[Sample]


def hold_out(samples: Sequence[Sample], spec: ResolvedSpec) -> Split:
    """The choice ignores the seed, so that runs on the same clips have losses that can be compared."""
    count = spec.validation.holdout_clips
    if count >= len(samples):
        raise UserError(
            f"validation.holdoutClips is {count}, which leaves none of {len(samples)} to train on"
        )
    held_out = heapq.nsmallest(count, samples, key=lambda sample: seed_for("holdout", sample.path))
    paths = {sample.path for sample in held_out}
    return Split([sample for sample in samples if sample.path not in paths], held_out)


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
        # Sorting by a hash shuffles alike in every release of every library.
        batches = []
        for samples in self._buckets.values():
            shuffled = sorted(samples, key=lambda sample: seed_for(self._seed, "clip", epoch, sample.path))
            for start in range(0, len(shuffled), self._batch):
                batches.append([shuffled[(start + slot) % len(shuffled)] for slot in range(self._batch)])
        return sorted(batches, key=lambda batch: seed_for(self._seed, "batch", epoch, batch[0].path))
