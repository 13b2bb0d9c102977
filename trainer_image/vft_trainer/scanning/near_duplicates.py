"""Finds windows that look alike, by the perceptual hashes of three of their frames."""

from collections.abc import Hashable

import numpy as np

from vft_trainer.decoding.analysis import Signature

_MOST_DIFFERING_BITS = 30
"""Of 192. Encoding changes under 10, a shift by two frames mostly under 30, and another shot about half."""
_MOST_WITHIN_A_SHOT = 6
"""Before a fixed camera, windows with quite another action have much the same hashes."""


class NearDuplicates:
    """Compares each window with all before it, and joins those that match, directly or through others."""

    def __init__(self) -> None:
        self._signatures = np.zeros((3, 1024), np.uint64)
        self._names: list[str] = []
        self._clusters = np.zeros(1024, np.int64)
        self._shots = np.zeros(1024, np.int64)

    def original_of(self, signature: Signature, shot: Hashable) -> str | None:
        matches = self._matches(signature, shot)
        return self._names[matches[0]] if matches else None

    def add(self, name: str, signature: Signature, shot: Hashable) -> None:
        count = len(self._names)
        if count == len(self._clusters):
            self._signatures = np.tile(self._signatures, 2)
            self._clusters = np.tile(self._clusters, 2)
            self._shots = np.tile(self._shots, 2)
        joined = np.unique(self._clusters[self._matches(signature, shot)])
        if len(joined) > 1:
            self._clusters[np.isin(self._clusters, joined)] = joined[0]
        self._clusters[count] = joined[0] if len(joined) else count
        self._signatures[:, count] = signature
        self._shots[count] = hash(shot)
        self._names.append(name)

    def clusters(self) -> dict[str, str]:
        """For each window that has near-duplicates, the first of them."""
        firsts = self._clusters[: len(self._names)]
        shared = np.flatnonzero(np.bincount(firsts)[firsts] > 1)
        return {self._names[each]: self._names[firsts[each]] for each in shared}

    def _matches(self, signature: Signature, shot: Hashable) -> list[int]:
        most = np.where(
            self._shots[: len(self._names)] == hash(shot), _MOST_WITHIN_A_SHOT, _MOST_DIFFERING_BITS
        )
        differing = np.bitwise_count(self._signatures[:, : len(self._names)] ^ signature[:, None])
        return list(np.flatnonzero(differing.sum(axis=0, dtype=np.uint8) <= most))
