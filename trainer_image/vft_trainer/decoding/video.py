"""Reads a video as a player shows it: upright, unstretched, in its own colours, and by timestamp."""

import contextlib
import itertools
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorTrc

from vft.spec import Bucket
from vft_trainer.decoding.media_info import (
    MAX_PIXELS,
    SLACK,
    WHITE,
    MediaInfo,
    Pixels,
    Rejected,
    frames_within,
    limit_pixels,
)

MAX_HOURS = 6

# Playlists are left out: whatever its name, such a file would make FFmpeg open other files and URLs.
_CONTAINERS = "asf,avi,flv,gif,matroska,mov,mpeg,mpegts,mpegvideo"
_HDR = {ColorTrc.SMPTE2084: "PQ", ColorTrc.ARIB_STD_B67: "HLG"}
_UNTAGGED = 2
_MOST_ELONGATED = 20


def probe(file: BinaryIO) -> MediaInfo:
    """Reads the header. It also decodes one frame, because only frames tell their rotation."""
    with _opened(file) as video:
        if kind := _HDR.get(ColorTrc(video.first.color_trc)):
            raise Rejected(f"is HDR ({kind}); convert it to SDR first")
        info = video.info()
        if (info.seconds or 0) > MAX_HOURS * 3600:
            raise Rejected(f"lasts more than {MAX_HOURS} hours, which is the limit; split it")
        if max(info.width / info.height, info.height / info.width) > _MOST_ELONGATED:
            raise Rejected(f"is shown at {info.width:.0f}x{info.height:.0f}, a strip beyond 20:1")
        return info


def decode(
    file: BinaryIO, bucket: Bucket, fps: float, start: float, background: int = WHITE
) -> Pixels | MediaInfo:
    """The frames on screen at `start`, 1/fps later and so on; or the true length, if it ends too soon."""
    frames: list[Pixels] = []
    end = 0.0
    with _opened(file) as video:
        for frame, end in video.with_end_times(start):
            due = min(frames_within(end - start, fps), bucket.frames) - len(frames)
            if due > 0:
                frames += [video.fit(frame, bucket)] * due
            if len(frames) == bucket.frames:
                return np.stack(frames)
        return replace(video.info(), seconds=end)


@dataclass(frozen=True)
class _Orientation:
    """A rotation by quarter turns, mirrored or not, as a transposition and two flips."""

    transposed: bool = False
    across: int = 1
    down: int = 1

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "_Orientation":
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        transposed = abs(b) > abs(a)
        across, down = (c, b) if transposed else (a, d)
        return cls(transposed, -1 if across < 0 else 1, -1 if down < 0 else 1)

    def applied_to(self, pixels: Pixels) -> Pixels:
        return (pixels.swapaxes(0, 1) if self.transposed else pixels)[:: self.down, :: self.across]


class _Video:
    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._container = container
        self._stream = stream
        self._frames = container.decode(stream)
        if (first := next(self._frames, None)) is None:
            raise Rejected("has no frames")
        self.first = first
        self._orientation = _Orientation.of(first)
        self._rate = float(stream.average_rate or stream.guessed_rate or 25)

    def info(self) -> MediaInfo:
        stream = self._stream
        whole = self._container.duration
        seconds = whole / av.time_base if whole else None
        if stream.duration and stream.time_base:
            seconds = float(stream.duration * stream.time_base)
        width, height = self._unrotated_size(self.first)
        if self._orientation.transposed:
            width, height = height, width
        return MediaInfo(width, height, seconds, self._rate)

    def with_end_times(self, start: float) -> Iterator[tuple[av.VideoFrame, float]]:
        """The frames from no later than `start`, each with the time at which the next one is due."""
        origin = self.first.time or 0.0
        now = 0.0
        frames = self._from_before(origin + start) if start else itertools.chain([self.first], self._frames)
        shown = None
        for frame in frames:
            now = now + (shown is not None) / self._rate if frame.pts is None else frame.time - origin
            if shown:
                yield shown, now
            shown = frame
        if shown:
            lasts = shown.duration * shown.time_base if shown.duration and shown.time_base else 1 / self._rate
            yield shown, now + float(lasts)

    def fit(self, frame: av.VideoFrame, bucket: Bucket) -> Pixels:
        """Scales until the bucket is covered, and keeps the middle."""
        height, width = bucket.height, bucket.width
        if self._orientation.transposed:
            height, width = width, height
        shown_width, shown_height = self._unrotated_size(frame)
        scale = max(width / shown_width, height / shown_height)
        # Players take untagged video for BT.709 from HD up, and FFmpeg would take it for BT.601.
        is_hd = frame.colorspace == _UNTAGGED and (frame.width >= 1280 or frame.height > 576)
        scaled = frame.to_ndarray(
            width=round(shown_width * scale),
            height=round(shown_height * scale),
            format="rgb24",
            src_colorspace="ITU709" if is_hd else None,
            interpolation="BICUBIC",
        ).astype(np.uint8, copy=False)
        top, left = (scaled.shape[0] - height) // 2, (scaled.shape[1] - width) // 2
        return self._orientation.applied_to(scaled[top : top + height, left : left + width])

    def _from_before(self, time: float) -> Iterator[av.VideoFrame]:
        """The frames from before a time. A seek may land past its goal, so it is tried from further back."""
        for margin in (0, 2, 16, time):
            self._container.seek(int(max(time - margin, 0) * av.time_base))
            frames = self._container.decode(self._stream)
            first = next(frames, None)
            if first and (margin >= time or (first.pts is not None and first.time <= time + SLACK)):
                return itertools.chain([first], frames)
        return iter(())

    def _unrotated_size(self, frame: av.VideoFrame) -> tuple[float, float]:
        return frame.width * float(self._stream.sample_aspect_ratio or 1), frame.height


@contextlib.contextmanager
def _opened(file: BinaryIO) -> Iterator[_Video]:
    try:
        with av.open(
            file,
            mode="r",
            container_options={"format_whitelist": _CONTAINERS},
            options={"max_pixels": str(MAX_PIXELS)},  # Opening a file may already decode frames.
            metadata_errors="ignore",
        ) as container:
            stream = container.streams.best("video")
            if not isinstance(stream, av.VideoStream):
                raise Rejected("has no video stream")
            if stream.codec_context is None:
                raise Rejected("has a video codec that FFmpeg cannot decode")
            limit_pixels(stream.width, stream.height)
            yield _Video(container, stream)
    except av.FFmpegError as error:
        raise Rejected(f"is damaged or not a video ({error.strerror})") from error
