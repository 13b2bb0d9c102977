"""The seconds of a video that a window covers, and which windows share frames."""

import bisect
import collections
import itertools
from collections.abc import Iterable, Mapping

from vft_trainer.data.example import Example

ROUNDING = 1e-4
"""Seconds by which windows that lie back to back may seem to overlap."""

Span = tuple[float, float]
"""The seconds at which a window starts and ends."""


def span_of(example: Example, fps: float) -> Span:
    return example.target.start, example.target.start + example.bucket.frames / fps


class Stretches:
    """Spans of several files, in which any that touches a given one is found by bisection."""

    def __init__(self, spans: Iterable[tuple[str, Span]]) -> None:
        by_file = collections.defaultdict(list)
        for file, span in sorted(spans):
            by_file[file].append(span)
        self._starts = {file: [start for start, _ in of_file] for file, of_file in by_file.items()}
        self._latest_ends: Mapping[str, list[float]] = {
            file: list(itertools.accumulate((end for _, end in of_file), max))
            for file, of_file in by_file.items()
        }

    def touch(self, file: str, span: Span) -> bool:
        start, end = span
        earlier = bisect.bisect_left(self._starts.get(file, ()), end - ROUNDING)
        return earlier > 0 and start < self._latest_ends[file][earlier - 1] - ROUNDING
