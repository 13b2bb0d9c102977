"""From a video's stored frames to what a player shows of them, in the size of a bucket."""

import collections
import itertools
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import av
import av.filter
import numpy as np
from PIL import Image

from vft.spec import Bucket
from vft_trainer.decoding.colour_tags import UNSPECIFIED
from vft_trainer.decoding.media_info import Pixels
from vft_trainer.decoding.stream_description import StreamDescription

Timed = tuple[av.VideoFrame, float]

_INTERLACED_FIELD_ORDERS = {2, 3, 4, 5}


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


class Display:
    def __init__(self, stream: av.VideoStream, first: av.VideoFrame) -> None:
        codec = stream.codec_context
        self._orientation = _Orientation.of(first)
        self._pixel_shape = float(stream.sample_aspect_ratio or 1)
        self._is_always_bt601 = codec.name == "vp8"
        self.is_interlaced = first.interlaced_frame or codec.field_order in _INTERLACED_FIELD_ORDERS
        self._filters = [("bwdif", "mode=send_frame:deint=interlaced")] if self.is_interlaced else []
        width, height = first.width, first.height
        self.description = StreamDescription(stream)
        left, right, top, bottom = margins = self.description.cropped_margins()
        self.is_cropped = any(margins) and left + right < width and top + bottom < height
        if self.is_cropped:
            self._filters.append(("crop", f"iw-{left + right}:ih-{top + bottom}:{left}:{top}:exact=1"))
            width, height = width - left - right, height - top - bottom
        shown = (width * self._pixel_shape, float(height))
        self.size = (shown[1], shown[0]) if self._orientation.transposed else shown
        self.has_alpha = _has_alpha(first)

    def filtered(self, frames: Iterable[Timed]) -> Iterator[Timed]:
        """The frames deinterlaced and cropped, where the file asks for that."""
        if not self._filters:
            yield from frames
            return
        for _, alike in itertools.groupby(frames, lambda timed: _layout(timed[0])):
            yield from _through_filters(alike, self._filters)

    def fit(self, frame: av.VideoFrame, bucket: Bucket, background: int) -> Pixels:
        """Scales a filtered frame until the bucket is covered, and keeps the middle."""
        height, width = bucket.height, bucket.width
        if self._orientation.transposed:
            height, width = width, height
        shown_width = frame.width * self._pixel_shape
        scale = max(width / shown_width, height / frame.height)
        # Players take untagged video for BT.709 from HD up, and FFmpeg would take it for BT.601.
        is_hd = frame.colorspace == UNSPECIFIED and (frame.width >= 1280 or frame.height > 576)
        matrix = "ITU709" if is_hd and not self._is_always_bt601 else None
        if _has_alpha(frame):  # Before scaling, which would mix in the colours of invisible pixels.
            frame = _laid_on(background, frame, matrix)
        scaled = frame.to_ndarray(
            width=round(shown_width * scale),
            height=round(frame.height * scale),
            format="rgb24",
            src_colorspace=matrix,
            interpolation="BICUBIC",
        ).astype(np.uint8, copy=False)
        top, left = (scaled.shape[0] - height) // 2, (scaled.shape[1] - width) // 2
        return self._orientation.applied_to(scaled[top : top + height, left : left + width])


def _layout(frame: av.VideoFrame) -> str:
    return (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}"
        f":colorspace={frame.colorspace}:range={frame.color_range}"
    )


def _through_filters(frames: Iterator[Timed], filters: list[tuple[str, str]]) -> Iterator[Timed]:
    """Filters frames of one layout. The filters give a frame for each that they get, but may lag."""
    first = next(frames)
    graph = av.filter.Graph()
    source = graph.add("buffer", f"{_layout(first[0])}:time_base=1/1")
    graph.link_nodes(source, *(graph.add(*step) for step in filters), graph.add("buffersink")).configure()
    times: collections.deque[float] = collections.deque()

    def ready() -> Iterator[Timed]:
        while True:
            try:
                frame = graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                return
            yield frame, times.popleft()

    for number, (frame, time) in enumerate(itertools.chain([first], frames)):
        frame.pts = number  # The deinterlacer drops a first frame that has none.
        times.append(time)
        graph.vpush(frame)
        yield from ready()
    graph.vpush(None)
    yield from ready()


def _has_alpha(frame: av.VideoFrame) -> bool:
    if frame.format.has_palette:
        return bool((np.frombuffer(bytes(frame.planes[1]), np.uint32) >> 24 < 255).any())
    return any(component.is_alpha for component in frame.format.components)


def _laid_on(background: int, frame: av.VideoFrame, matrix: str | None) -> av.VideoFrame:
    # A grey ground is the same in any order of channels, and BGRA spares GIF a conversion.
    picture = Image.fromarray(frame.to_ndarray(format="bgra", src_colorspace=matrix))
    ground = Image.new("RGBA", picture.size, (background, background, background))
    return av.VideoFrame.from_ndarray(np.asarray(Image.alpha_composite(ground, picture)), format="bgra")
