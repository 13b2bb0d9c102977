"""Which bucket a clip goes to."""

import math
from collections.abc import Collection, Iterator, Sequence

from vft.runs.cache_scheme import CacheScheme
from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft_trainer.decoding.media_info import MediaInfo, Rejected, frames_within, too_short


class Buckets:
    """A set's buckets. Pictures get those of one frame and videos the others, if it has both kinds."""

    def __init__(self, buckets: Sequence[Bucket], fps: float, still_buckets: Collection[Bucket]) -> None:
        """`still_buckets` are those of one frame that the model can take."""
        self.fps = fps
        self._for_videos = [bucket for bucket in buckets if bucket.frames > 1] or list(buckets)
        self._for_pictures = [bucket for bucket in single_frame(buckets) if bucket in still_buckets]

    def __iter__(self) -> Iterator[Bucket]:
        """All that a clip can go to, which for pictures may be more than the spec names."""
        return iter(dict.fromkeys(self._for_videos + self._for_pictures))

    def __contains__(self, bucket: Bucket) -> bool:
        return bucket in self._for_videos or bucket in self._for_pictures

    def choose(self, info: MediaInfo, start: float = 0) -> Bucket:
        """The best bucket that a clip can fill: the least cropping, then most frames, then least scaling."""
        buckets = self._for_pictures if info.still else self._for_videos
        if not buckets:
            raise Rejected("is a still picture, and this model's task can only be trained on videos")
        if info.seconds is not None and not info.still:
            left = info.seconds - start
            shortest = min(bucket.frames for bucket in buckets)
            available = frames_within(left, self.fps) if left > 0 else 0
            if available < shortest:
                raise too_short(left, self.fps, shortest)
            buckets = [bucket for bucket in buckets if bucket.frames <= available]

        def distance(bucket: Bucket) -> tuple[float, int, float]:
            across, down = math.log(bucket.width / info.width), math.log(bucket.height / info.height)
            return round(abs(across - down), 1), -bucket.frames, abs(across + down)

        return min(buckets, key=distance)


def buckets_by_set(data: Data, scheme: CacheScheme) -> list[Buckets]:
    return [Buckets(data_set.buckets, data.fps, scheme.still_buckets) for data_set in data.all_sets]


def single_frame(buckets: Sequence[Bucket]) -> list[Bucket]:
    """The buckets of one frame, or if there are none, one frame at the others' sizes."""
    stills = [bucket for bucket in buckets if bucket.frames == 1]
    return stills or [bucket.but(frames=1) for bucket in buckets]
