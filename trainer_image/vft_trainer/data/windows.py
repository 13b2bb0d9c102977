"""Which stretches of a video become examples. In each function, `info.seconds` is where they must end."""

import math
from typing import TypeVar

from vft.spec import Bucket
from vft_trainer.data.buckets import Buckets
from vft_trainer.decoding.media_info import MediaInfo, Rejected, frames_within
from vft_trainer.runtime.hashing import seed_for

T = TypeVar("T")
Window = tuple[float, Bucket]
"""A window's start in seconds, and its shape."""

_RANDOM_WINDOWS = 8
_RANDOM_STARTS_IN_A_WINDOW = 4
"""Windows that are any more alike are not worth their encoding."""


def all_windows(
    buckets: Buckets, info: MediaInfo, start: float, *, apart: float | None, most: int | None
) -> list[Window]:
    """Back to back, unless `apart` is given. A rest that fills no bucket is left out."""
    windows = [(start, buckets.choose(info, start))]
    while info.seconds and not info.still:
        last, bucket = windows[-1]
        at = start + len(windows) * apart if apart else last + bucket.frames / buckets.fps
        try:
            windows.append((round(at, 6), buckets.choose(info, at)))
        except Rejected:
            break
    return spread(windows, most)


def spread(windows: list[T], most: int | None) -> list[T]:
    count = min(most or len(windows), len(windows))
    return [windows[(2 * index + 1) * len(windows) // (2 * count)] for index in range(count)]


def random_windows(
    buckets: Buckets, info: MediaInfo, start: float, *, seed: object, most: int | None
) -> list[Window]:
    """Windows of one bucket, each with a random start in its own equal part of the video."""
    bucket = buckets.choose(info, start)
    if not info.seconds or info.still:
        return [(start, bucket)]
    starts = frames_within(info.seconds - start, buckets.fps) - bucket.frames + 1
    worthwhile = 1 + math.ceil((starts - 1) * _RANDOM_STARTS_IN_A_WINDOW / bucket.frames)
    count = min(most or _RANDOM_WINDOWS, worthwhile, starts)
    parts = (range(index * starts // count, (index + 1) * starts // count) for index in range(count))
    offsets = (part[seed_for(seed, part.start) % len(part)] for part in parts)
    return [(round(start + offset / buckets.fps, 6), bucket) for offset in offsets]
