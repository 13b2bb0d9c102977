"""Which examples are kept from training, and on which the held-out loss is measured.

The choice ignores the seed, so that runs on the same clips can be compared.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from vft.common.errors import UserError
from vft.common.grouping import grouped
from vft_trainer.data.appearance import Lookalikes
from vft_trainer.data.example import Example
from vft_trainer.data.holdout_choice import HoldoutChoice, rank

_TRAINING_EXAMPLES_MEASURED = 4


def hold_out(examples: Sequence[Example], count: int, fps: float) -> list[Example]:
    """Marks about `count` clips: whole groups, or if those are too few or too large, a video's end."""
    if not count:
        return with_every_set_measured(_marked(examples, (), ()), count)
    if count >= len(set(map(_window, examples))):
        raise _nothing_left(count, len(examples))
    choice = HoldoutChoice(examples, Lookalikes(examples), count)
    if not choice.chosen:
        raise _nothing_left(count, len(examples), cause=_likeness(examples))
    withheld = choice.withheld.union(choice.overlapping(fps))
    margin = {_window(examples[place]) for place in withheld}
    margin -= {_window(examples[place]) for place in choice.chosen}
    marked = _marked(examples, {id(examples[place]) for place in withheld}, ())
    return with_every_set_measured(marked, count, margin)


def with_every_set_measured(
    examples: Sequence[Example], count: int, margin: Collection[tuple[str, float]] = ()
) -> list[Example]:
    """Chooses what to measure in each set that has nothing yet. The `margin` touches what is trained on.

    It then holds out the near-duplicates of each held-out example that is measured.
    """
    measured: set[int] = set()
    for own in _by_set(examples).values():
        unseen = [example for example in own if example.held_out and _window(example) not in margin]
        is_settled = any(example.measured for example in own)
        chosen = [example for example in unseen if example.measured] if is_settled else _some(unseen, count)
        measured.update(map(id, chosen))
    held_out = {id(example) for example in examples if example.held_out}
    if measured:
        lookalikes = Lookalikes(examples)
        places = (place for place, example in enumerate(examples) if id(example) in measured)
        held_out.update(id(examples[copy]) for place in places for copy in lookalikes.of(place))
    for index, own in _by_set(examples).items():
        if not (trained := [example for example in own if id(example) not in held_out]):
            raise _nothing_left(count, len(own), None if len(own) == len(examples) else index)
        if measured.isdisjoint(map(id, own)):
            chosen = [example for example in trained if example.measured]
            measured.update(map(id, chosen or _some(trained, _TRAINING_EXAMPLES_MEASURED)))
    return _marked(examples, held_out, measured)


def beside_the_held_out(examples: Sequence[Example]) -> list[Example]:
    """A few training examples of each set that has held-out ones to measure, and no more than of those."""
    chosen = []
    for own in _by_set(examples).values():
        if count := sum(example.measured and example.held_out for example in own):
            trained = (example for example in own if not example.held_out)
            chosen += _some(trained, min(count, _TRAINING_EXAMPLES_MEASURED))
    return chosen


def _nothing_left(count: int, total: int, set_index: int | None = None, *, cause: str = "") -> UserError:
    where = "" if set_index is None else f" in data.sets[{set_index}]"
    return UserError(
        f"validation.holdoutClips is {count}, which leaves none of {total} to train on{where}{cause}"
    )


def _likeness(examples: Sequence[Example]) -> str:
    """The cause, for examples of which none can be held out."""
    if all(len(own) == 1 for own in _by_set(examples).values()):
        return " in some set, since each has only one clip"
    return ", since the clips are near-duplicates of each other; add other footage, or hold out none"


def _some(examples: Iterable[Example], count: int) -> list[Example]:
    distinct = {example.path: example for example in examples}
    return [distinct[path] for path in heapq.nsmallest(count, distinct, key=rank)]


def _by_set(examples: Iterable[Example]) -> dict[int, list[Example]]:
    return grouped(examples, lambda example: example.set_index)


def _marked(
    examples: Iterable[Example], held_out: Collection[int], measured: Collection[int]
) -> list[Example]:
    """The examples with their marks, which are given by `id`."""

    def marked(example: Example) -> Example:
        is_held_out, is_measured = id(example) in held_out, id(example) in measured
        if (is_held_out, is_measured) == (example.held_out, example.measured):
            return example
        return replace(example, held_out=is_held_out, measured=is_measured)

    return list(map(marked, examples))


def _window(example: Example) -> tuple[str, float]:
    return example.group, example.target.start
