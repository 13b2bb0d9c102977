"""Finds the first earlier window that looks like a given one, without comparing it with them all.

The search is multi-index hashing, and is exact. The 192 bits of a window's hashes are dealt into eight
parts. If two windows differ in at most 31 bits, then one of their parts differs in at most three. So only
the windows that have a part within three bits of ours need comparing: of unrelated windows, one in 900.
"""

import itertools
import math

import numpy as np
import numpy.typing as npt

from vft_trainer.data.appearance import MOST_DIFFERING_BITS, Appearance, Columns

_PARTS = 8
_PART_BITS = 24
_FLIPS = np.array(
    [
        sum(1 << bit for bit in bits)
        for count in range(MOST_DIFFERING_BITS // _PARTS + 1)
        for bits in itertools.combinations(range(_PART_BITS), count)
    ]
)
"""Every way in which a part may differ."""
_PART_NUMBERS = np.arange(_PARTS)[:, None]
_PART_FLAGS = (1 << _PART_NUMBERS).astype(np.uint8)
_PLACE_BITS = 32
_PLACE_MASK = (1 << _PLACE_BITS) - 1
_DEAL = np.array(
    [
        [64 * frame + 8 * row + (part + row + 3 * frame) % 8 for frame in range(3) for row in range(8)]
        for part in range(_PARTS)
    ]
)
"""Each part's bits. They are of 24 different frequencies, since a window's frames mostly agree in each."""


class NearDuplicates:
    """The windows so far. The newest are compared one by one, until they are worth indexing."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._columns: Columns = np.zeros((4, 1024), np.uint64)
        self._indexed = 0
        self._entries = np.zeros(0, np.int64)
        """Sorted. Each packs a part's number, its value in an indexed window, and that window's place."""
        self._flags = np.zeros(1 << _PART_BITS, np.uint8)
        """For each value, a bit for each part in which some indexed window has it."""
        self._first_places = np.zeros(1 << _PART_BITS, np.uint32)
        """For each value that has a flag, the place of the first window that has it in any part."""
        self._last_original = 0

    def add(self, name: str, appearance: Appearance) -> None:
        if len(self._names) == self._columns.shape[1]:
            self._columns = np.tile(self._columns, 2)
        self._columns[:, len(self._names)] = appearance.column
        self._names.append(name)

    def original_of(self, appearance: Appearance) -> str | None:
        """The name of the first window that looks like this one."""
        count = len(self._names)
        # A fixed camera's windows are all near each other without matching, so no index tells them apart.
        starts_a_shot = self._columns[3, count - 1] != appearance.shot
        if starts_a_shot and count - self._indexed > 8 * math.isqrt(count):
            self._index_the_newest()
        if (place := self._first_indexed(appearance)) is not None:
            self._last_original = place
            return self._names[place]
        alike = appearance.places_alike(self._columns[:, self._indexed : count])
        return self._names[self._indexed + alike[0]] if len(alike) else None

    def _index_the_newest(self) -> None:
        places = np.arange(self._indexed, len(self._names))
        parts = _parts(self._columns[:3, places])
        distinct, firsts = np.unique(parts.T, return_index=True)
        is_new = self._flags[distinct] == 0
        self._first_places[distinct[is_new]] = places[firsts[is_new] // _PARTS]
        for values, flag in zip(parts, _PART_FLAGS, strict=True):
            self._flags[values] |= flag
        entries = np.sort(_first_entries(_PART_NUMBERS, parts) | places, axis=None)
        self._entries = np.insert(self._entries, self._entries.searchsorted(entries), entries)
        self._indexed = len(self._names)

    def _first_indexed(self, appearance: Appearance) -> int | None:
        """Where many windows are alike, any match is quickly found, and spares comparing all later ones."""
        if not self._indexed:
            return None
        values = _parts(np.array(appearance.hashes, np.uint64)[:, None]) ^ _FLIPS
        present = np.flatnonzero((self._flags.take(values) & _PART_FLAGS) != 0)
        if len(appearance.places_alike(self._columns[:, [self._last_original]])):
            present = present[self._first_places.take(values.take(present)) <= self._last_original]
        lowest = _first_entries(present // len(_FLIPS), values.take(present))
        starts = self._entries.searchsorted(lowest)
        early = self._first_among(appearance, starts)
        limit = self._indexed if early is None else early
        has_more = self._entries.take(starts + 1, mode="clip") < lowest + limit
        starts = starts[has_more]
        counts = self._entries.searchsorted(lowest[has_more] + limit) - starts
        rest = np.repeat(starts - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        earlier = self._first_among(appearance, rest)
        return early if earlier is None else earlier

    def _first_among(self, appearance: Appearance, entries: npt.NDArray[np.intp]) -> int | None:
        places = self._entries[entries] & _PLACE_MASK
        alike = places[appearance.places_alike(self._columns.take(places, axis=1))]
        return int(alike.min()) if len(alike) else None


def _parts(hashes: Columns) -> npt.NDArray[np.int64]:
    """A row for each part, with its value in each of these windows."""
    bits = np.unpackbits(np.ascontiguousarray(hashes.T).view(np.uint8), axis=1)
    octets = np.packbits(bits[:, _DEAL], axis=2)
    values: npt.NDArray[np.int64] = octets @ np.array([1 << 16, 1 << 8, 1])
    return values.T


def _first_entries(numbers: npt.NDArray[np.int64], values: npt.NDArray[np.int64]) -> npt.NDArray[np.int64]:
    """The entries that the window in place 0 would have, with these values in these parts."""
    return (numbers << _PART_BITS | values) << _PLACE_BITS
