"""Which bucket a clip goes to."""

import math
from collections.abc import Iterator

from vft.spec import Bucket
from vft.spec.resolved import Data
from vft_trainer.decoding.media_info import MediaInfo, Rejected, frames_within, too_short


class Buckets:
    """The spec's buckets. Pictures get those of one frame and videos the others, if it has both kinds."""

    def __init__(self, data: Data, still_buckets: list[Bucket]) -> None:
        self._fps = data.fps
        self._for_videos = [bucket for bucket in data.buckets if bucket.frames > 1] or data.buckets
        self._for_pictures = still_buckets

    def __iter__(self) -> Iterator[Bucket]:
        """All that a clip can go to, which for pictures may be more than the spec names."""
        return iter(dict.fromkeys(self._for_videos + self._for_pictures))

    def choose(self, info: MediaInfo, start: float = 0) -> Bucket:
        """The best bucket that a clip can fill: the least cropping, then most frames, then least scaling."""
        buckets = self._for_pictures if info.still else self._for_videos
        if not buckets:
            raise Rejected("is a still picture, and this model can only be trained on videos")
        if info.seconds is not None:
            left = info.seconds - start
            shortest = min(bucket.frames for bucket in buckets)
            available = frames_within(left, self._fps) if left > 0 else 0
            if available < shortest:
                raise too_short(left, self._fps, shortest)
            buckets = [bucket for bucket in buckets if bucket.frames <= available]

        def distance(bucket: Bucket) -> tuple[float, int, float]:
            across, down = math.log(bucket.width / info.width), math.log(bucket.height / info.height)
            return round(abs(across - down), 1), -bucket.frames, abs(across + down)

        return min(buckets, key=distance)

    def windows(self, info: MediaInfo, apart: float | None) -> list[tuple[float, Bucket]]:
        """Starts and buckets, back to back unless `apart` is given. A rest that fills none is left out."""
        windows = [(0.0, self.choose(info))]
        while info.seconds:
            start, bucket = windows[-1]
            start = len(windows) * apart if apart else start + bucket.frames / self._fps
            try:
                windows.append((round(start, 6), self.choose(info, start)))
            except Rejected:
                break
        return windows
