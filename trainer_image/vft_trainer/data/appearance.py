"""What a window looks like, and which of a run's examples look like a given one."""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from vft_trainer.data.example import Example
from vft_trainer.data.shared_clips import SharedClips

MOST_DIFFERING_BITS = 30
"""Near-duplicates differ in at most so many of 192 bits.

Encoding changes under 10, a shift by two frames mostly under 30, and another shot about half.
"""
MOST_WITHIN_A_SHOT = 6
"""Before a fixed camera, windows with quite another action have much the same hashes."""

Columns = npt.NDArray[np.uint64]
"""Several appearances, one in each column: three rows of hashes, and a row of shots."""

_TEXT = re.compile("v1" + "-([0-9a-f]{16})" * 4)


@dataclass(frozen=True, slots=True)
class Appearance:
    hashes: tuple[int, ...]
    """The perceptual hashes of an early, a middle and a late frame."""
    shot: int
    """A hash that names the shot in which the window starts."""

    @classmethod
    def parse(cls, text: str) -> "Appearance | None":
        if not (found := _TEXT.fullmatch(text)):
            return None
        *hashes, shot = (int(part, 16) for part in found.groups())
        return cls(tuple(hashes), shot)

    def __str__(self) -> str:
        return "-".join(["v1", *(f"{number:016x}" for number in self.column)])

    @property
    def column(self) -> tuple[int, ...]:
        return *self.hashes, self.shot

    @property
    def is_blank(self) -> bool:
        """Whether its frames are each of one colour, of which their hashes say nothing."""
        return not any(self.hashes)

    def places_alike(self, others: Columns) -> npt.NDArray[np.intp]:
        """The places of the window's near-duplicates among the others, in order."""
        hashes = np.array(self.hashes, np.uint64)
        differing = np.bitwise_count(others[:3] ^ hashes[:, None]).sum(axis=0, dtype=np.uint8)
        near = np.flatnonzero(differing <= MOST_DIFFERING_BITS)
        return near.compress((differing[near] <= MOST_WITHIN_A_SHOT) | (others[3, near] != self.shot))


class Lookalikes:
    """Finds an example's own near-duplicates, without theirs in turn. Examples are known by their places."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        self._shared_clips = SharedClips(examples)
        self._by_name: dict[str, list[int]] = collections.defaultdict(list)
        places: list[int] = []
        columns = np.empty((4, len(examples)), np.uint64)
        for place, example in enumerate(examples):
            if appearance := example.duplicates and Appearance.parse(example.duplicates):
                columns[:, len(places)] = appearance.column
                places.append(place)
            elif example.duplicates:
                self._by_name[example.duplicates].append(place)
        self._places = np.array(places, np.intp)
        self._columns = columns[:, : len(places)]

    def of(self, place: int) -> list[int]:
        """The places of the examples that look like this one or share a clip with it, maybe its own too."""
        return self._near_duplicates(place) + self._shared_clips.of(place)

    def _near_duplicates(self, place: int) -> list[int]:
        if not (text := self._examples[place].duplicates):
            return []
        if appearance := Appearance.parse(text):
            alike: list[int] = self._places[appearance.places_alike(self._columns)].tolist()
            return alike
        return self._by_name[text]
