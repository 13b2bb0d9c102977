"""Measures single frames, inside any black bars. docs/footage.md defines the figures."""

from typing import Any

import cv2
import numpy as np

from vft.spec import Bucket
from vft_trainer.decoding.media_info import Pixels

_SIDE = 320
_THUMBNAIL = (64, 64)
_BLACK = 16
"""The brightest level of a bar, and of a black frame's thumbnail."""
_FROZEN = 2
_WIDEST_BAR = 0.36
"""A phone's upright video in a 16:9 frame leaves 0.34."""
_LEAST_CONTRAST = 2


def probe_size(width: float, height: float) -> Bucket:
    scale = _SIDE / max(width, height)
    return Bucket(frames=1, height=max(round(height * scale), 8), width=max(round(width * scale), 8))


class Prober:
    def __init__(self) -> None:
        self._before: Pixels | None = None

    def measure(self, frame: Pixels) -> tuple[Any, ...]:
        """A row of `analysis.PROBE`."""
        grey = cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY)
        (rows, has_top), (columns, has_side) = _bar(grey), _bar(grey.T)
        height, width = grey.shape
        inside = np.s_[
            rows * has_top : height - rows * has_top, columns * has_side : width - columns * has_side
        ]
        picture = grey[inside]
        before, self._before = grey if self._before is None else self._before, grey
        thumbnail = _resized(picture, _THUMBNAIL)
        change = cv2.absdiff(thumbnail, _resized(before[inside], _THUMBNAIL))
        return (
            change.mean() / 2.55,
            cv2.meanStdDev(cv2.Laplacian(picture, cv2.CV_16S))[1].item() ** 2,
            thumbnail.mean() / 2.55,
            thumbnail.max() <= _BLACK,
            change.max() <= _FROZEN,
            _hash(thumbnail),
            (rows / height, columns / width),
            (has_top, has_side),
        )


def _bar(grey: Pixels) -> tuple[int, bool]:
    """The rows of the thinner bar, with the one that it is blurred into; and whether its edge is straight."""
    lit = np.flatnonzero(grey.max(axis=1) > _BLACK)
    if not len(lit) or not (rows := min(lit[0], len(grey) - 1 - lit[-1])):
        return 0, False
    rows = min(rows + 1, len(grey) // 2 - 1)
    edge = max((grey[row] > _BLACK).mean() for row in (rows, -1 - rows))
    return int(rows), bool(edge > 0.5 and rows <= _WIDEST_BAR * len(grey))


def _hash(thumbnail: Pixels) -> int:
    """A perceptual hash: which of the 64 lowest frequencies are above their median. A blank frame's is 0."""
    if thumbnail.std() < _LEAST_CONTRAST:
        return 0
    low = cv2.dct(thumbnail.astype(np.float32))[:8, :8]
    return int.from_bytes(np.packbits(low > np.median(low)).tobytes())


def _resized(grey: Pixels, size: tuple[int, int]) -> Any:
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
