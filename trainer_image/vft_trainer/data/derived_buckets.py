"""Buckets of equal area whose shapes follow the footage, for `data.resolutions` and `data.frames`."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from vft.spec import Bucket
from vft_trainer.data.buckets import Buckets
from vft_trainer.decoding.media_info import MediaInfo, Rejected

MOST_BUCKETS = 16
"""Each may cost a compilation, and each splits the steps further."""

_MOST_ASPECTS = 7
_LEAST_GAIN = 0.05
"""A further aspect ratio must spare some clip this share of its frame."""
_MOST_ELONGATED = 4


@dataclass(frozen=True)
class Footage:
    """What one set asks for, and the clips that it has."""

    resolutions: Sequence[float]
    frames: Sequence[int]
    clips: Mapping[MediaInfo, int]
    """Each kind with its count. `seconds` is the length that a window may take."""
    listed: Mapping[Bucket, int] = field(default_factory=dict)
    """The shapes that rows name for themselves, with their counts."""


def derive_buckets(
    sets: Sequence[Footage], fps: float, nearest: Callable[[Bucket], Bucket]
) -> list[list[Bucket]]:
    """Each set's buckets, its commonest video bucket first. `nearest` gives one that the model can take."""
    counts = collections.Counter[float]()
    for footage in sets:
        for info, count in footage.clips.items():
            counts[_aspect(info)] += count
    aspects = list(_by_gain(counts)) or [0.0]
    while True:
        buckets = [_used_buckets(footage, aspects, fps, nearest) for footage in sets]
        if len(aspects) == 1 or len(set().union(*buckets)) <= MOST_BUCKETS:
            return buckets
        aspects.pop()


def _aspect(info: MediaInfo) -> float:
    """The logarithm of width over height, in which distances are shares that cropping loses."""
    return round(math.log(min(max(info.width / info.height, 1 / _MOST_ELONGATED), _MOST_ELONGATED)), 2)


def _by_gain(counts: Mapping[float, int]) -> Iterator[float]:
    """The footage's own aspects. Each next one is that which spares the most cropping."""
    cropped = dict.fromkeys(sorted(counts), math.inf)
    for _ in range(_MOST_ASPECTS):
        if not (candidates := [aspect for aspect, lost in cropped.items() if lost >= _LEAST_GAIN]):
            return
        best = min(
            candidates,
            key=lambda new: sum(
                counts[shape] * min(lost, abs(shape - new)) for shape, lost in cropped.items()
            ),
        )
        cropped |= {shape: min(lost, abs(shape - best)) for shape, lost in cropped.items()}
        yield best


def _used_buckets(
    footage: Footage, aspects: Sequence[float], fps: float, nearest: Callable[[Bucket], Bucket]
) -> list[Bucket]:
    sizes = [_size(side, aspect, nearest) for side in footage.resolutions for aspect in aspects]
    offered = [nearest(size.but(frames=frames)) for size in sizes for frames in footage.frames]
    stills = [still for size in sizes if nearest(still := size.but(frames=1)) == still]
    # With `frames: [1]`, videos too get the buckets of pictures.
    buckets = Buckets([*offered, *stills], fps, stills)
    used = collections.Counter(
        {bucket: count for bucket, count in footage.listed.items() if nearest(bucket) == bucket}
    )
    for info, count in footage.clips.items():
        with contextlib.suppress(Rejected):
            used[buckets.choose(info)] += count
    if max(footage.frames) > 1 and not all(info.still for info in footage.clips):
        # A video that fills none must be rejected, and not be taken for its first frame.
        videos = [bucket for bucket in offered if bucket.frames > 1]
        used.update([] if used.keys() & videos else [min(videos, key=lambda bucket: bucket.frames)])
    return sorted(used, key=lambda bucket: (bucket.frames == 1, -used[bucket], bucket.shape)) or offered[:1]


def _size(side: float, aspect: float, nearest: Callable[[Bucket], Bucket]) -> Bucket:
    """Rounding each side alone could miss both the area and the aspect, so the neighbours are tried too."""
    height, width = side * math.exp(-aspect / 2), side * math.exp(aspect / 2)
    stretches = (0.94, 0.97, 1, 1.03, 1.06)
    sizes = (
        nearest(Bucket(frames=1, height=_pixels(height * down), width=_pixels(width * across)))
        for down in stretches
        for across in stretches
    )
    return min(
        sizes,
        key=lambda size: (
            math.log(size.width / size.height * height / width) ** 2
            + math.log(size.width * size.height / side**2) ** 2
        ),
    )


def _pixels(side: float) -> int:
    return min(max(round(side), 1), 8192)
