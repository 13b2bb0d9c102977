"""Which examples each step sees: a pure function of the seed and the step, whatever the number of ranks."""

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from vft.runs.run_record import Run
from vft.spec.resolved import Train
from vft_trainer.data.example import Example
from vft_trainer.runtime.hashing import seed_for

T = TypeVar("T")


def order_of(examples: Iterable[Example], run: Run) -> "Order":
    return Order(examples, run.spec.train, run.draws_an_epoch)


def draws_an_epoch(examples: Iterable[Example]) -> int:
    return sum(windows[0].repeats for windows in _clips(examples))


class Order:
    """The steps of a run.

    Epochs follow each other without a gap, and each draws every example as often as it is repeated. Most
    steps have one bucket, since a rank with a picture would wait for one with a video. What is left of a
    bucket shares a step with the next in size.
    """

    def __init__(self, examples: Iterable[Example], train: Train, epoch_length: int | None = None) -> None:
        """`epoch_length` is the number of draws that `train.epochs` counts in, once a seal has fixed it."""
        self._seed = train.seed
        self._size = train.global_batch_size
        self._clips = list(_clips(examples))
        self._draws = sum(windows[0].repeats for windows in self._clips)
        self._epoch = functools.lru_cache(1)(self._arranged)
        self.total_steps = train.steps or math.ceil(
            (train.epochs or 0) * (epoch_length or self._draws) / self._size
        )

    def after(self, done: int) -> Iterator[tuple[int, list[Example]]]:
        """The remaining steps with their examples. Steps count from 1."""
        return ((index + 1, self._batch(index)) for index in range(done, self.total_steps))

    def _batch(self, index: int) -> list[Example]:
        places = (divmod(index * self._size + slot, self._draws) for slot in range(self._size))
        # A slot has its own stretch of the timesteps, and no bucket may keep to one.
        return _shuffled([self._epoch(epoch)[place] for epoch, place in places], self._seed, "slots", index)

    def _arranged(self, epoch: int) -> list[Example]:
        draws = _shuffled(list(self._drawn(epoch)), self._seed, epoch)
        # The direction alternates, so that the step which two epochs share has like sizes too.
        draws.sort(key=lambda draw: (math.prod(draw.bucket.shape), draw.bucket.shape), reverse=epoch % 2 == 1)
        first = min(-epoch * self._draws % self._size, self._draws)
        starts = range(first, self._draws - self._size + 1, self._size)
        steps = _shuffled([draws[start : start + self._size] for start in starts], self._seed, "steps", epoch)
        return [*draws[:first], *itertools.chain(*steps), *draws[first + len(starts) * self._size :]]

    def _drawn(self, epoch: int) -> Iterator[Example]:
        """A clip's random windows take turns, in an order of the clip's own."""
        for windows in self._clips:
            repeats = windows[0].repeats
            turns = _shuffled(windows, self._seed, windows[0].path) if len(windows) > 1 else windows
            yield from (turns[draw % len(turns)] for draw in range(epoch * repeats, (epoch + 1) * repeats))


def _clips(examples: Iterable[Example]) -> Iterator[Sequence[Example]]:
    """What an epoch draws: each example alone, or together with its clip's other random windows."""
    windows = collections.defaultdict(list)
    for example in (example for example in examples if not example.held_out):
        if example.random_window_of is None:
            yield (example,)
        else:
            windows[example.set_index, example.random_window_of].append(example)
    yield from windows.values()


def _shuffled(items: Sequence[T], *seed: object) -> list[T]:
    """Shuffles by sorting on a hash, which is alike in every release of every library."""
    return [items[place] for place in sorted(range(len(items)), key=lambda place: seed_for(*seed, place))]
