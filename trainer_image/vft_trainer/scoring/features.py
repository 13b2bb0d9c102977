"""A model's features of videos, and the search among those of the footage."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from vft_trainer.decoding.media_info import Pixels
from vft_trainer.models.image_model import ImageModel
from vft_trainer.scoring.sketch import Floats, arrays_in, spread

_FEWEST_FRAMES, _MOST_FRAMES = 4, 16
_MAP_SIZE = (8, 8)


@dataclass(frozen=True)
class Features:
    frames: Floats
    """The model's vector for a frame of each second."""
    changes: Floats
    """A coarse map of where the picture changes. It tells apart takes that a model sees as the same."""

    @classmethod
    def of(cls, pixels: Pixels, fps: float, model: ImageModel) -> "Features":
        count = min(max(round(len(pixels) / fps), _FEWEST_FRAMES), _MOST_FRAMES)
        coarse = np.stack([cv2.resize(frame, _MAP_SIZE, interpolation=cv2.INTER_AREA) for frame in pixels])
        changes = coarse.std(axis=0, dtype=np.float32).mean(axis=-1).ravel()
        changes -= changes.mean()
        # The middles of equal parts leave out the first and the last frame, which a prompt may have given.
        frames = model.of_frames(pixels[spread(len(pixels), count)])
        return cls(frames, changes / max(float(np.linalg.norm(changes)), 1e-6))

    def to_bytes(self) -> bytes:
        np.savez(content := io.BytesIO(), frames=self.frames, changes=self.changes)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Features | None":
        """None if the content is damaged."""
        stored = arrays_in(content, "frames", "changes")
        return cls(*stored) if stored else None


class FeatureIndex:
    """The features of many windows. Each method compares a video with all, and gives a figure for each."""

    def __init__(self, windows: Sequence[Features]) -> None:
        self._frames = np.concatenate([window.frames for window in windows])
        self._changes = np.stack([window.changes for window in windows])
        self._ends = np.cumsum([len(window.frames) for window in windows])
        self._starts = np.concatenate([[0], self._ends[:-1]])

    def __getitem__(self, place: int) -> Features:
        return Features(self._frames[self._starts[place] : self._ends[place]], self._changes[place])

    def mean_cosines(self, video: Features) -> Floats:
        """The mean over all pairs of their frames."""
        sums = np.add.reduceat(self._frames @ video.frames.mean(axis=0), self._starts)
        return np.asarray(sums / (self._ends - self._starts), np.float32)

    def best_cosines(self, video: Features) -> Floats:
        """The cosine of the pair of their frames that is most alike, at whatever times."""
        return np.maximum.reduceat((video.frames @ self._frames.T).max(axis=0), self._starts)

    def change_correlations(self, video: Features) -> Floats:
        return self._changes @ video.changes
