import math
from collections.abc import Sequence

from vft.spec import Bucket
from vft_trainer.data.video import Footage, frames_within, too_short


def choose_bucket(footage: Footage, buckets: Sequence[Bucket], fps: float) -> Bucket:
    """Of those that the clip can fill: the least cropping, then the most frames, then the least scaling."""
    if footage.seconds is not None:
        available = frames_within(footage.seconds, fps)
        shortest = min(bucket.frames for bucket in buckets)
        if available < shortest:
            raise too_short(footage.seconds, fps, shortest)
        buckets = [bucket for bucket in buckets if bucket.frames <= available]

    def misfit(bucket: Bucket) -> tuple[float, int, float]:
        across, down = math.log(bucket.width / footage.width), math.log(bucket.height / footage.height)
        return round(abs(across - down), 1), -bucket.frames, abs(across + down)

    return min(buckets, key=misfit)
