"""Decodes videos and windows alike: at the run's frame rate, and cropped and scaled as in training."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from vft.common.errors import UserError
from vft.spec import Bucket
from vft.store import Store
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected, frames_within
from vft_trainer.decoding.reader import MediaReader

_LARGEST_SHORTER_SIDE = 360
_MOST_FRAMES = 400
_FEWEST_FRAMES = 3


@dataclass(frozen=True)
class Frames:
    pixels: Pixels
    fps: float
    is_cut: bool = False
    """Whether the video goes on after them."""


def as_scored(bucket: Bucket) -> Bucket:
    """The bucket at the size at which it is scored."""
    scale = min(_LARGEST_SHORTER_SIDE / min(bucket.height, bucket.width), 1)
    height, width = (round(side * scale) for side in (bucket.height, bucket.width))
    return bucket.but(frames=min(bucket.frames, _MOST_FRAMES), height=height, width=width)


def read_video(store: Store, key: str, buckets: Collection[Bucket], fps: float) -> Frames:
    """A video or a picture, from its start, in the shape of the bucket that is nearest to its own."""
    media = Media.of(store.stat(key))
    try:
        info = MediaReader(store, fps).probe(media)
        shape = min(buckets, key=lambda bucket: _misfit(bucket, info))
        decoded = _decode(store, media, info, shape, fps)
        if isinstance(decoded, MediaInfo):  # It is shorter than its header says.
            decoded = _decode(store, media, decoded, shape, fps)
        if isinstance(decoded, MediaInfo):
            raise Rejected("has no frames")
    except Rejected as rejection:
        raise UserError(f"{store.url(key)} {rejection}") from rejection
    return replace(decoded, is_cut=frames_within(info.seconds or 0, decoded.fps) > _MOST_FRAMES)


def _misfit(bucket: Bucket, info: MediaInfo) -> tuple[float, float]:
    """How far a bucket is from a video in shape, and then in size."""
    across, down = math.log(bucket.width / info.width), math.log(bucket.height / info.height)
    return round(abs(across - down), 1), abs(across + down)


def _decode(store: Store, media: Media, info: MediaInfo, shape: Bucket, fps: float) -> Frames | MediaInfo:
    frames = 1 if info.still else _MOST_FRAMES
    if info.seconds:
        if frames_within(info.seconds, fps) < _FEWEST_FRAMES:  # At the run's rate its motion would be lost.
            fps = max(fps, info.rate or fps)
        frames = max(frames_within(info.seconds, fps), 1)
    pixels = MediaReader(store, fps).decode(media, as_scored(shape.but(frames=frames)))
    return pixels if isinstance(pixels, MediaInfo) else Frames(pixels, fps)
