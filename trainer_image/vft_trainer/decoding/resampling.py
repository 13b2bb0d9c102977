"""Takes the frames that are on screen at even intervals."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from vft_trainer.decoding.media_info import Pixels, frames_within

F = TypeVar("F")


def resample(
    frames: Iterable[tuple[F, float]], convert: Callable[[F], Pixels], count: int, fps: float, start: float
) -> Pixels | float:
    """`count` frames, at `start`, 1/fps later and so on; or the last end time, if that comes too soon.

    Each of `frames` comes with the time at which it leaves the screen. Only those taken are converted.
    """
    taken: list[Pixels] = []
    end = 0.0
    for frame, end in frames:
        due = min(frames_within(end - start, fps), count) - len(taken)
        if due > 0:
            taken += [convert(frame)] * due
        if len(taken) == count:
            return np.stack(taken)
    return end
