"""Which examples are kept from training, and on which the held-out loss is measured.

The choice ignores the seed, so that runs on the same clips can be compared.
"""

import collections
import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from vft.errors import UserError
from vft_trainer.data.example import Example
from vft_trainer.runtime.hashing import seed_for

_TRAINING_EXAMPLES_MEASURED = 4
ROUNDING = 1e-4
"""Seconds by which windows that lie back to back may seem to overlap."""


def hold_out(examples: Sequence[Example], count: int, fps: float) -> list[Example]:
    """Marks the fewest groups that have `count` clips, or where groups are too few, the end of a video."""
    groups, lacking = _whole_groups(examples, count) if count else (set(), 0)
    unseen = [example for example in examples if example.group in groups]
    margin: list[Example] = []
    if lacking:
        stretch, margin = _stretch([each for each in examples if each.group not in groups], lacking, fps)
        unseen += stretch
    held_out = {id(example) for example in (*unseen, *margin)}
    return with_every_set_measured(_marked(examples, held_out, ()), count, margin=set(map(_window, margin)))


def with_every_set_measured(
    examples: Sequence[Example], count: int, margin: Collection[tuple[str, float]] = ()
) -> list[Example]:
    """Chooses what to measure in each set that has nothing yet. The `margin` touches what is trained on.

    It first adds to that the near-duplicates of what is held out.
    """
    seen = {each.duplicates for each in examples if each.held_out} - {None}
    if copies := {id(each) for each in examples if each.duplicates in seen and not each.held_out}:
        margin = {*margin, *(_window(each) for each in examples if id(each) in copies)}
        examples = [replace(each, held_out=True) if id(each) in copies else each for each in examples]
    measured: set[int] = set()
    for index, own in _by_set(examples).items():
        trained = [each for each in own if not each.held_out]
        if not trained:
            where = "" if len(own) == len(examples) else f" in data.sets[{index}]"
            raise UserError(
                f"validation.holdoutClips is {count}, which leaves none of {len(own)} to train on{where}"
            )
        unseen = [each for each in own if each.held_out and _window(each) not in margin]
        chosen = [each for each in unseen or trained if each.measured]
        measured.update(
            map(id, chosen or _some(unseen, count) or _some(trained, _TRAINING_EXAMPLES_MEASURED))
        )
    return _marked(examples, {id(each) for each in examples if each.held_out}, measured)


def _whole_groups(examples: Sequence[Example], count: int) -> tuple[set[str], int]:
    """The groups to hold out, and how many clips they fall short by. Every set keeps one to train on."""
    left = [_group_sizes(its) for its in _by_set(examples).values()]
    chosen: set[str] = set()

    def take(sizes: Mapping[str, int], wanted: int) -> int:
        """Takes the largest groups until one is enough, and then the smallest such. Gives their clips."""
        taken = 0
        order = sorted(sizes, key=lambda group: (-sizes[group], _rank(group))) if wanted > 0 else []
        for largest in order:
            while taken < wanted and is_spare(largest):
                group = largest
                if sizes[largest] > wanted - taken:
                    enough = (each for each in order if sizes.get(each, 0) >= wanted - taken)
                    group = min(filter(is_spare, enough), key=sizes.__getitem__)
                taken += sizes[group]
                chosen.add(group)
                for its in left:  # One film may be in several sets.
                    its.pop(group, None)
        return taken

    def is_spare(group: str) -> bool:
        return group not in chosen and all(len(its) > 1 for its in left if group in its)

    lacking = count
    totals = [sum(its.values()) for its in left]
    for place, sizes in enumerate(left):  # Each set gives its share, so that each has a loss of its own.
        share = round(lacking * totals[place] / sum(totals[place:]))
        leaving_one_for_each_later_set = lacking - len(left[place + 1 :])
        lacking -= take(sizes, min(max(min(share, leaving_one_for_each_later_set), 1), lacking))
    for sizes in left:
        lacking -= take(sizes, lacking)
    return chosen, max(lacking, 0)


def _group_sizes(examples: Iterable[Example]) -> dict[str, int]:
    """Copies of a clip count once, and so do its random windows."""
    clips = {
        (each.group, each.target.start if each.random_window_of is None else -1 - each.random_window_of)
        for each in examples
    }
    return collections.Counter(group for group, _ in clips)


def _stretch(examples: Sequence[Example], count: int, fps: float) -> tuple[list[Example], list[Example]]:
    """The last `count` windows of the group that has the most, and the windows that touch those."""
    sizes = collections.Counter(example.group for example in examples)
    longest = min(sizes, key=lambda group: (-sizes[group], _rank(group)))
    windows = [example for example in examples if example.group == longest]
    begins = min(heapq.nlargest(count, {example.target.start for example in windows}))
    before = (example for example in windows if example.target.start < begins)
    return (
        [example for example in windows if example.target.start >= begins],
        [each for each in before if each.target.start + each.bucket.frames / fps > begins + ROUNDING],
    )


def _some(examples: Iterable[Example], count: int) -> list[Example]:
    distinct = {example.path: example for example in examples}
    return [distinct[path] for path in heapq.nsmallest(count, distinct, key=_rank)]


def _by_set(examples: Iterable[Example]) -> dict[int, list[Example]]:
    sets = collections.defaultdict(list)
    for example in examples:
        sets[example.set_index].append(example)
    return dict(sets)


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


def _rank(name: str) -> int:
    return seed_for("holdout", name)


def _window(example: Example) -> tuple[str, float]:
    return example.group, example.target.start
