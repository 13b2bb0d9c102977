"""What the decoders of videos and of pictures have in common."""

import math
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from vft.formatting import counted

VERSION = 1
"""Part of every latent's cache key. Raise it when a decoder would give other pixels."""

MAX_PIXELS = 8192 * 4320
SLACK = 0.002
"""Seconds by which timestamps may be off; Matroska rounds them to milliseconds."""

Pixels = npt.NDArray[np.uint8]
"""Frames, height, width and RGB."""


class Rejected(Exception):
    """The clip cannot be used, for a reason that its owner can act on. The message follows its path."""


@dataclass(frozen=True, slots=True)
class MediaInfo:
    """What a file's header promises. The size is as displayed."""

    width: float
    height: float
    seconds: float | None = None
    rate: float | None = None
    still: bool = False


def frames_within(seconds: float, fps: float) -> int:
    return max(math.floor((seconds + SLACK) * fps), 1)


def too_short(seconds: float, fps: float, needed: int) -> Rejected:
    if seconds <= 0:
        return Rejected("starts after the end of its video")
    return Rejected(
        f"lasts {seconds:.1f} s, which gives {counted(frames_within(seconds, fps), 'frame')} at {fps:g} fps;"
        f" {needed} frames need {needed / fps:.1f} s"
    )


def limit_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Rejected(f"is {width}x{height}, and the limit is 8192x4320")
