"""Which pairs have a clip in common, so that none of a held-out pair's clips is trained on in another."""

import collections
from collections.abc import Sequence
from dataclasses import replace

from vft_trainer.data.example import Example


class SharedClips:
    """Examples are known by their places, and clips by their groups, which copies of a file share."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        self._by_group: dict[str, list[int]] = collections.defaultdict(list)
        for place, example in enumerate(examples):
            for group in _groups(example):
                self._by_group[group].append(place)

    def of(self, place: int) -> list[int]:
        """The places of the pairs that have a file of this one, other than its own further windows."""
        pair = self._examples[place]
        groups = _groups(pair)

        def is_a_further_window(other: Example) -> bool:
            return _groups(other) == groups and other.target.start != pair.target.start

        sharing = (other for group in groups for other in self._by_group[group])
        return [other for other in sharing if not is_a_further_window(self._examples[other])]


def with_shared_clips_held_out(examples: Sequence[Example]) -> list[Example]:
    """Also holds out each pair that shares a clip with one on which the held-out loss is measured."""
    shared = SharedClips(examples)
    measured = (place for place, example in enumerate(examples) if example.held_out and example.measured)
    sharing = {other for place in measured for other in shared.of(place)}
    return [
        replace(example, held_out=True) if place in sharing else example
        for place, example in enumerate(examples)
    ]


def _groups(example: Example) -> tuple[str, ...]:
    return (example.group, example.rejected.group) if example.rejected else ()
