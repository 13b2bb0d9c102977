"""For `vft init`: the resolution, the lengths and the windows that suit a model and a set's footage."""

import math
import statistics
from collections.abc import Iterator, Sequence

from vft.spec import Bucket
from vft.spec.data import DataSet
from vft_trainer.commands.glance import Glance
from vft_trainer.decoding.media_info import frames_within
from vft_trainer.families.limits import Limits

_SHORTEST_SHARE = 0.03
"""So many of the videos may be too short for every length, which `maxRejectedPercent` allows."""
_SIDE_STEP = 8
_MOST_LENGTHS = 8
_MOST_BUCKETS = 64


def with_shapes(data: DataSet, glance: Glance, limits: Limits) -> DataSet:
    """A set without shapes gets the model's own size and length, or less where the footage has less.

    One that has shapes keeps them as far as the model takes them, and gets shorter ones for short videos.
    """
    native = limits.defaults.bucket
    if data.buckets:
        return data.but(buckets=_buckets(data.buckets, glance, limits))
    if not data.resolutions and glance.footage:
        area = statistics.median_low(info.width * info.height for info in glance.footage)
        side = math.sqrt(min(area, native.height * native.width))
        data = data.but(resolutions=[max(round(side / _SIDE_STEP), 1) * _SIDE_STEP])
    if data.frames:
        lengths = sorted({_rounded_down(frames, limits) for frames in data.frames})
        shorter = _shorter_lengths(lengths[0], glance, limits)[: _MOST_LENGTHS - len(lengths)]
        return data.but(frames=shorter + lengths)
    if glance.seconds:
        return data.but(frames=_lengths_that_fit(glance.seconds, native.frames, limits) or [native.frames])
    return data


def has_long_takes(data: DataSet, glance: Glance, limits: Limits) -> bool:
    """Whether most of the set's footage lies beyond the first windows of its videos."""
    longest = max(_lengths(data), default=1)
    seconds = glance.seconds
    return longest > 1 and sum(seconds) > 2 * len(seconds) * longest / limits.defaults.fps


def changes(before: DataSet, after: DataSet, limits: Limits) -> Iterator[str]:
    """Sentences on how the shapes that a set was given have been changed."""
    if _lengths(before) and _lengths(before) != _lengths(after):
        yield (
            f"{before.source} has the lengths {_lengths(after)} in place of {_lengths(before)}, so that the"
            f" model takes them and the videos fill them at its {limits.defaults.fps:g} frames a second."
        )
    for bucket in before.buckets or ():
        valid = limits.nearest_bucket(bucket)
        if (valid.width, valid.height) != (bucket.width, bucket.height):
            yield (
                f"The model cannot take a width of {bucket.width} with a height of {bucket.height}, so the"
                f" job has {valid.width} and {valid.height}."
            )


def _lengths(data: DataSet) -> list[int]:
    return sorted(set(data.frames or [bucket.frames for bucket in data.buckets or ()]))


def _buckets(given: Sequence[Bucket], glance: Glance, limits: Limits) -> list[Bucket]:
    valid = [
        limits.nearest_bucket(bucket.but(frames=_rounded_down(bucket.frames, limits))) for bucket in given
    ]
    videos = [bucket for bucket in valid if bucket.frames > 1]
    shorter = _shorter_lengths(min((bucket.frames for bucket in videos), default=1), glance, limits)
    valid += [bucket.but(frames=frames) for frames in shorter for bucket in videos]
    return list(dict.fromkeys(valid))[:_MOST_BUCKETS]


def _valid_lengths(most: int, limits: Limits) -> set[int]:
    native = limits.defaults.bucket
    nearest = (limits.nearest_bucket(native.but(frames=frames)).frames for frames in range(1, most + 1))
    return {frames for frames in nearest if frames <= most}


def _rounded_down(frames: int, limits: Limits) -> int:
    """A video that was cut to a length would not fill the next longer one."""
    shortest = limits.nearest_bucket(limits.defaults.bucket.but(frames=1)).frames
    return max(_valid_lengths(frames, limits), default=shortest)


def _shorter_lengths(shortest: int, glance: Glance, limits: Limits) -> list[int]:
    return [frames for frames in _lengths_that_fit(glance.seconds, shortest, limits) if frames < shortest]


def _lengths_that_fit(seconds: Sequence[float], most: int, limits: Limits) -> list[int]:
    """The longest valid lengths that nearly all, half and a quarter of the videos fill."""
    valid = _valid_lengths(most, limits) - {1}
    lengths = set()
    for share in (_SHORTEST_SHARE, 0.5, 0.75) if seconds else ():
        available = frames_within(seconds[int(share * len(seconds))], limits.defaults.fps)
        lengths.add(max((frames for frames in valid if frames <= available), default=0))
    return sorted(lengths - {0})
