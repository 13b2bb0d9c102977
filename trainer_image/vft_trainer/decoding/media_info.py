"""What the decoders of videos and of pictures have in common."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import numpy.typing as npt

from vft.common.formatting import counted

F = TypeVar("F")

VERSION = 1
"""Part of every latent's cache key. Raise it when ordinary files would give other pixels."""
PROBE_VERSION = 3
"""Names the headers that scans remember. Raise it when a probe would say something else of a file."""

MAX_PIXELS = 8192 * 4320
SLACK = 0.002
"""Seconds by which timestamps may be off; Matroska rounds them to milliseconds."""

WHITE = 255

_HDR = {16: "PQ", 18: "HLG"}
"""By the codes that ITU-T H.273 gives transfer functions."""

Pixels = npt.NDArray[np.uint8]
"""Frames, height, width and RGB."""


class Rejected(Exception):
    """The clip cannot be used, for a reason that its owner can act on. The message follows its path."""


class UnknownFormat(Rejected):
    """Nothing can open the file."""


@dataclass(frozen=True, slots=True)
class MediaInfo:
    """What a file's header promises. The size is as displayed."""

    width: float
    height: float
    seconds: float | None = None
    rate: float | None = None
    still: bool = False
    revision: int = 1
    """Above 1 if a correction to the decoder has changed the file's pixels, and so its cache keys."""


def frames_within(seconds: float, fps: float) -> int:
    """How many of the times 0, 1/fps, 2/fps and so on come before the end of a video of that length."""
    return max(math.ceil((seconds - SLACK) * fps), 0)


def resample(
    frames: Iterable[tuple[F, float]], convert: Callable[[F], Pixels], count: int, fps: float, start: float
) -> Pixels | float:
    """`count` frames, at `start`, 1/fps later and so on; or the last end time, if that comes too soon.

    Each of `frames` comes with the time at which it leaves the screen. Only those taken are converted.
    """
    taken: list[Pixels] = []
    end = 0.0
    for frame, end in frames:
        due = min(frames_within(end - start, fps), count) - len(taken)
        if due > 0:
            taken += [convert(frame)] * due
        if len(taken) == count:
            return np.stack(taken)
    return end


def too_short(seconds: float, fps: float, needed: int) -> Rejected:
    if seconds <= SLACK:
        return Rejected("starts after the end of its video")
    # Whole frames always suffice, so a clip that is padded to this length is accepted.
    enough = needed / fps
    digits = next((n for n in range(1, 6) if round(seconds, n) < round(enough, n)), 6)
    return Rejected(
        f"lasts {seconds:.{digits}f} s, which gives {counted(frames_within(seconds, fps), 'frame')}"
        f" at {fps:g} fps; {needed} frames need {enough:.{digits}f} s"
    )


def is_too_short(reason: str) -> bool:
    """Whether this reason for a rejection is the one that `too_short` gives."""
    return reason.startswith("lasts ") and " frames need " in reason


def limit_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Rejected(f"is {width}x{height}, and the limit is 8192x4320")


def refuse_hdr(transfer: int | None) -> None:
    if transfer in _HDR:
        raise Rejected(f"is HDR ({_HDR[transfer]}); convert it to SDR first")
