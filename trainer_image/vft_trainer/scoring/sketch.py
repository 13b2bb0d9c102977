"""What can be measured of a video without a model. docs/scores.md defines the figures."""

import io
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import numpy.typing as npt

from vft_trainer.decoding.media_info import Pixels

Floats = npt.NDArray[np.float32]

THUMBNAIL_SIDE = 48
_FLOW_SIDE = 96
_FLOW_PAIRS = 12
_FLOW_RATE = 8
"""Flow is measured between frames about an eighth of a second apart, whatever the run's frame rate."""
_FASTEST_SHARE = 0.05
_NOISE = 4
"""The grey levels by which compression alone may change a smoothed pixel."""
_LEAST_CHANGED_SHARE = 0.001
_SHARPNESS_FRAMES = 8
_COLOUR_LEVELS = 6


@dataclass(frozen=True)
class Sketch:
    """A video's model-free figures, and its frames in small."""

    thumbnails: Pixels
    sharpness: float
    motion: float | None
    """None for a picture."""
    flicker: float | None
    """None for fewer than three frames."""

    @classmethod
    def of(cls, frames: Pixels, fps: float) -> "Sketch":
        thumbnails = resized(frames, THUMBNAIL_SIDE)
        return cls(thumbnails, _sharpness(frames), _motion(frames, fps), _flicker(thumbnails))

    def to_bytes(self) -> bytes:
        figures = np.array([self.sharpness, self.motion, self.flicker], float)
        np.savez_compressed(content := io.BytesIO(), thumbnails=self.thumbnails, figures=figures)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Sketch | None":
        """None if the content is damaged."""
        if (stored := arrays_in(content, "thumbnails", "figures")) is None:
            return None
        thumbnails, (sharpness, *optional) = stored
        motion, flicker = (None if np.isnan(figure) else float(figure) for figure in optional)
        return cls(thumbnails, float(sharpness), motion, flicker)

    def palette(self) -> Floats:
        """Its colours, as a unit vector: the roots of their shares. Composition does not change it."""
        pixels = self.thumbnails[spread(len(self.thumbnails), _SHARPNESS_FRAMES)].reshape(-1, 3)
        # Each pixel is shared among the nearest levels, so that a slight tint does not move it to another.
        places = pixels[..., None] * np.float32((_COLOUR_LEVELS - 1) / 255)
        red, green, blue = np.maximum(1 - abs(places - np.arange(_COLOUR_LEVELS)), 0).transpose(1, 0, 2)
        counts = red.T @ (green[:, :, None] * blue[:, None]).reshape(len(pixels), -1)
        return np.asarray(np.sqrt(counts.ravel() / len(pixels)), np.float32)

    def distance_to(self, other: "Sketch") -> float:
        """The mean difference of their pixels, from 0 to 1. The two must have one shape."""
        return float(np.abs(self.thumbnails.astype(np.int16) - other.thumbnails).mean() / 255)


def arrays_in(content: bytes, *names: str) -> list[Any] | None:
    """The named arrays of an npz file, or None if it is damaged."""
    try:
        with np.load(io.BytesIO(content)) as stored:
            return [stored[name] for name in names]
    except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, OSError):
        return None


def spread(length: int, count: int) -> list[int]:
    """The middles of `count` equal parts of a sequence, or all of its places if it has no more."""
    count = min(count, length)
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]


def resized(frames: Pixels, shorter_side: int) -> Pixels:
    height, width = frames.shape[1:3]
    scale = shorter_side / min(height, width)
    size = round(width * scale), round(height * scale)
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    return np.stack([cv2.resize(frame, size, interpolation=method) for frame in frames])


def _grey(frame: Pixels) -> Any:
    return cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY)


def _motion(frames: Pixels, fps: float) -> float | None:
    """The speed of the fastest twentieth of the picture, in shorter sides a second."""
    if len(frames) < 2:
        return None
    gap = min(max(round(fps / _FLOW_RATE), 1), len(frames) - 1)
    speeds = []
    for first in spread(len(frames) - gap, _FLOW_PAIRS):
        before, after = map(_grey, resized(frames[[first, first + gap]], _FLOW_SIDE))
        speeds.append(_fastest_flow(before, after))
    return float(np.mean(speeds)) / _FLOW_SIDE * fps / gap if _ever_changes(frames) else 0.0


def _ever_changes(frames: Pixels) -> bool:
    """Whether more changes than compression, or a change of brightness, explains."""
    greys = np.stack([_grey(frame) for frame in resized(frames, _FLOW_SIDE)])
    smooth = np.stack([cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1.5) for grey in greys])
    smooth -= smooth.mean(axis=(1, 2), keepdims=True)
    return bool((np.ptp(smooth, axis=0) > _NOISE).mean() > _LEAST_CHANGED_SHARE)


def _fastest_flow(before: Any, after: Any) -> float:
    flow = cv2.calcOpticalFlowFarneback(before, after, None, 0.5, 3, 11, 3, 5, 1.1, 0)
    lengths = np.sort(np.linalg.norm(flow, axis=-1), axis=None)
    return float(lengths[-round(_FASTEST_SHARE * len(lengths)) :].mean())


def _flicker(thumbnails: Pixels) -> float | None:
    """The share of the change between frames that the next frame takes back."""
    if len(thumbnails) < 3:
        return None
    smooth = np.stack([cv2.GaussianBlur(frame.astype(np.float32), (0, 0), 3) for frame in thumbnails])
    steps = np.abs(np.diff(smooth, axis=0)).mean(axis=(1, 2, 3))
    travelled = (steps[:-1] + steps[1:]).mean()
    arrived = np.abs(smooth[2:] - smooth[:-2]).mean()
    # The half of a level keeps the noise of a still video from counting as flicker.
    return max(float((travelled - arrived) / (travelled + 0.5)), 0.0)


def _sharpness(frames: Pixels) -> float:
    """The share of the edges' energy that a slight blur removes. Contrast does not change it."""
    before = after = 0.0
    for frame in frames[spread(len(frames), _SHARPNESS_FRAMES)]:
        grey = _grey(frame).astype(np.float32)
        before += _edge_energy(grey)
        after += _edge_energy(cv2.GaussianBlur(grey, (0, 0), 1))
    return max(1 - after / before, 0.0) if before else 0.0


def _edge_energy(grey: Floats) -> float:
    return sum(float(np.square(np.diff(grey, axis=axis)).sum()) for axis in (0, 1))
