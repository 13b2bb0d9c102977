"""Reads a clip as a player shows it: upright, unstretched, in its own colours, and by timestamp."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import av
import numpy as np
import numpy.typing as npt
from av.video.reformatter import ColorTrc

from vft.spec import Bucket

VERSION = 1
"""Part of every latent's cache key. Raise it when `decode` would give other pixels."""

EXTENSIONS = {".avi", ".flv", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
MAX_PIXELS = 8192 * 4320

# Playlists are left out: whatever its name, such a file would make FFmpeg open other files and URLs.
_CONTAINERS = "asf,avi,flv,gif,matroska,mov,mpeg,mpegts,mpegvideo"
_HDR = {ColorTrc.SMPTE2084: "PQ", ColorTrc.ARIB_STD_B67: "HLG"}
_SLACK = 0.002
"""Seconds by which timestamps may be off; Matroska rounds them to milliseconds."""

Pixels = npt.NDArray[np.uint8]


class Rejected(Exception):
    """The clip cannot be used, for a reason that its owner can act on."""


@dataclass(frozen=True)
class Footage:
    """What a clip's header promises. The size is as displayed."""

    width: float
    height: float
    seconds: float | None


def frames_within(seconds: float, fps: float) -> int:
    return max(math.floor((seconds + _SLACK) * fps), 1)


def too_short(seconds: float, fps: float, needed: int) -> Rejected:
    return Rejected(
        f"lasts {seconds:.1f} s, which gives {frames_within(seconds, fps)} frames at {fps:g} fps;"
        f" {needed} frames need {needed / fps:.1f} s"
    )


def probe(file: BinaryIO) -> Footage:
    """Decodes one frame, because only frames tell their rotation."""
    with _video_stream(file) as (stream, frames):
        first = next(frames, None)
        if first is None:
            raise Rejected("has no frames")
        if kind := _HDR.get(ColorTrc(first.color_trc)):
            raise Rejected(f"is HDR ({kind}); convert it to SDR first")
        width, height = _unrotated_size(stream, first)
        if _quarter_turns(first) % 2:
            width, height = height, width
        if stream.duration and stream.time_base:
            return Footage(width, height, float(stream.duration * stream.time_base))
        whole = stream.container.duration  # type: ignore[attr-defined]
        return Footage(width, height, whole / av.time_base if whole else None)


def decode(file: BinaryIO, bucket: Bucket, fps: float) -> Pixels:
    """The frames on screen at 0, 1/fps, 2/fps and so on, as frames, height, width and RGB."""
    pictures: list[Pixels] = []
    end = 0.0
    with _video_stream(file) as (stream, frames):
        for frame, end in _with_end_times(stream, frames):
            due = min(math.ceil((end - _SLACK) * fps), bucket.frames) - len(pictures)
            if due > 0:
                pictures += [_fit(stream, frame, bucket)] * due
            if len(pictures) == bucket.frames:
                return np.stack(pictures)
    raise too_short(end, fps, bucket.frames)


@contextlib.contextmanager
def _video_stream(file: BinaryIO) -> Iterator[tuple[av.VideoStream, Iterator[av.VideoFrame]]]:
    if not file.read(1):
        raise Rejected("is empty")
    file.seek(0)
    try:
        options = {"format_whitelist": _CONTAINERS}
        with av.open(file, mode="r", container_options=options, metadata_errors="ignore") as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise Rejected("has no video stream")
            if stream.codec_context is None:
                raise Rejected("has a video codec that FFmpeg cannot decode")
            if stream.width * stream.height > MAX_PIXELS:
                raise Rejected(f"is {stream.width}x{stream.height}, and the limit is 8192x4320")
            yield stream, container.decode(stream)
    except av.FFmpegError as error:
        raise Rejected(f"is damaged or not a video ({error.strerror})") from error


def _with_end_times(
    stream: av.VideoStream, frames: Iterator[av.VideoFrame]
) -> Iterator[tuple[av.VideoFrame, float]]:
    """A frame stays on screen until the next one is due."""
    shown = next(frames, None)
    if shown is None:
        return
    usual = 1 / float(stream.average_rate or stream.guessed_rate or 25)
    start, now = shown.time or 0.0, 0.0
    for frame in frames:
        now = now + usual if frame.pts is None else frame.time - start
        yield shown, now
        shown = frame
    yield (
        shown,
        now + (float(shown.duration * shown.time_base) if shown.duration and shown.time_base else usual),
    )


def _unrotated_size(stream: av.VideoStream, frame: av.VideoFrame) -> tuple[float, float]:
    return frame.width * float(stream.sample_aspect_ratio or 1), frame.height


def _quarter_turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90) % 4


def _fit(stream: av.VideoStream, frame: av.VideoFrame, bucket: Bucket) -> Pixels:
    """Scales until the bucket is covered, and keeps the middle."""
    turns = _quarter_turns(frame)
    height, width = (bucket.width, bucket.height) if turns % 2 else (bucket.height, bucket.width)
    shown_width, shown_height = _unrotated_size(stream, frame)
    scale = max(width / shown_width, height / shown_height)
    scaled = frame.to_ndarray(
        width=round(shown_width * scale),
        height=round(shown_height * scale),
        format="rgb24",
        interpolation="BICUBIC",
    )
    top, left = (scaled.shape[0] - height) // 2, (scaled.shape[1] - width) // 2
    return np.rot90(scaled[top : top + height, left : left + width], turns).astype(np.uint8)
