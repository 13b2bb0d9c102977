"""Analyzes a file in one pass. Only the processes that do so import OpenCV."""

from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, TypeVar

import numpy as np
from av.video.reformatter import VideoReformatter

from vft_trainer.decoding import thumbnails, video
from vft_trainer.decoding.analysis import PROBE, PROBES_A_SECOND, Analysis
from vft_trainer.decoding.media_info import SLACK, WHITE, Pixels
from vft_trainer.decoding.probes import Prober, probe_size
from vft_trainer.decoding.shots import ShotDetector

Frame = TypeVar("Frame")

_WIDTH, _HEIGHT = 2 * thumbnails.WIDTH, 2 * thumbnails.HEIGHT
"""The pixels that are picked from a frame. At the heights of interlaced video they lie in both fields."""


def of_video(file: BinaryIO) -> Analysis:
    with video.opened(file) as (_, timeline, display):
        size = probe_size(*display.size)
        scaler = VideoReformatter()  # Kept, since setting one up costs as much as decoding a frame.

        def small(frame: Any) -> Any:
            return scaler.reformat(frame, _WIDTH, _HEIGHT, "rgb24", interpolation="POINT").to_ndarray()

        frames = display.filtered(timeline.with_end_times(0))
        return _analyzed(frames, small, lambda frame: display.fit(frame, size, WHITE))


def of_frames(frames: Iterable[Pixels], fps: float) -> Analysis:
    """Analyzes a picture, a frame folder or a window that is decoded already."""
    timed = ((frame, (number + 1) / fps) for number, frame in enumerate(frames))
    return _analyzed(timed, lambda frame: frame, lambda frame: frame)


def _analyzed(
    frames: Iterable[tuple[Frame, float]],
    small: Callable[[Frame], Pixels],
    upright: Callable[[Frame], Pixels],
) -> Analysis:
    detector = ShotDetector()
    prober = Prober()
    probes = bytearray()
    for frame, end_time in frames:
        detector.add(small(frame), end_time)
        while not probes or len(probes) / PROBE.itemsize / PROBES_A_SECOND + SLACK < end_time:
            probes += np.array(prober.measure(upright(frame)), PROBE).tobytes()
    return Analysis(np.array(detector.shots()).reshape(-1, 2), np.frombuffer(probes, PROBE))
