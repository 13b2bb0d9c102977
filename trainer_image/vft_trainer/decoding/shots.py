"""Finds cuts and fades with PySceneDetect, in frames that are given one by one."""

import array
import itertools

import cv2
from scenedetect import AdaptiveDetector, FrameTimecode, ThresholdDetector

from vft_trainer.decoding.media_info import Pixels

_DARK = 12
"""The mean level below which a picture has faded out."""
_LEAST_FADING = 0.25
"""The levels by which each frame of a fade differs from the next."""
_CONTEXT = 2
"""The frames on each side against whose changes the adaptive detector judges one."""

cv2.setNumThreads(1)  # Its threads cost more than they save on frames this small.


class ShotDetector:
    """It keeps 12 bytes for each frame."""

    def __init__(self) -> None:
        self._detectors = [
            AdaptiveDetector(min_scene_len=1, window_width=_CONTEXT),
            ThresholdDetector(_DARK, min_scene_len=1),
        ]
        self._fed = 0
        self._cuts: set[int] = set()
        self._times = array.array("d", [0])
        self._levels = array.array("f")
        self._last: Pixels | None = None

    def add(self, frame: Pixels, end_time: float) -> None:
        """Takes a small frame in BGR."""
        self._feed(frame, 1 if self._levels else 1 + _CONTEXT)
        self._last = frame
        self._times.append(end_time)
        self._levels.append(sum(cv2.mean(frame)) / 3)

    def shots(self) -> list[tuple[float, float]]:
        """Each one's start and end, without the black and the fades at its ends."""
        if self._last is not None:
            self._feed(self._last, _CONTEXT)
        count = len(self._levels)
        cuts = sorted({0, count, *(cut for cut in self._cuts if 0 < cut < count)})
        trimmed = (self._without_fades(range(*pair)) for pair in itertools.pairwise(cuts))
        return [(self._times[frames[0]], self._times[frames[-1] + 1]) for frames in trimmed if frames]

    def _feed(self, frame: Pixels, times: int) -> None:
        """The first and the last frame are repeated, or a cut beside them would go unjudged."""
        for _ in range(times):
            position = FrameTimecode(self._fed, fps=25.0)  # Only its frame number is used.
            self._fed += 1
            for detector in self._detectors:
                self._cuts.update(cut.frame_num - _CONTEXT for cut in detector.process_frame(position, frame))

    def _without_fades(self, frames: range) -> range:
        levels = self._levels
        for _ in range(2):  # From each end. The cut may have been put just beside the black.
            beside = max(0, min(frames[0] - frames.step, len(levels) - 1)) if frames else 0
            if frames and min(levels[frames[0]], levels[beside]) < _DARK:
                while frames and (
                    levels[frames[0]] < _DARK / 4
                    or (frames[1:] and levels[frames[1]] - levels[frames[0]] > _LEAST_FADING)
                ):
                    frames = frames[1:]
            frames = frames[::-1]
        return frames
