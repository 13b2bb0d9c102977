"""What one pass over a file finds: its shots, and some measures of a frame four times a second."""

import io
import math
import zipfile
import zlib
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from vft.runs.record_files import Damaged
from vft_trainer.decoding.media_info import SLACK

VERSION = 2
"""Part of an analysis's cache key. Raise it when a file would give other shots or measures."""
PROBES_A_SECOND = 4
MEASURES = ("motion", "sharpness", "brightness")
PROBE = np.dtype(
    [
        *((name, np.float32) for name in MEASURES),
        ("is_black", np.bool_),
        ("is_frozen", np.bool_),
        ("hash", np.uint64),
        ("bars", np.float32, 2),
        ("has_edge", np.bool_, 2),
    ]
)
"""`bars` are each one's share of the height, and of the width. Changes are since the probe before."""


@dataclass(frozen=True)
class Analysis:
    shots: npt.NDArray[np.float64]
    """Each one's start and end in seconds, without any fades and dissolves."""
    probes: npt.NDArray[np.void]

    def to_bytes(self) -> bytes:
        np.savez_compressed(
            content := io.BytesIO(), shots=self.shots, probes=self.probes, formatVersion=VERSION
        )
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Analysis":
        try:
            with np.load(io.BytesIO(content)) as arrays:
                return cls(arrays["shots"], arrays["probes"])
        except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError) as error:
            raise Damaged(str(error)) from error

    def between(self, start: float, end: float) -> "Stretch":
        """The probes in that time, or the nearest if there is none."""
        first = min(math.ceil((start - SLACK) * PROBES_A_SECOND), len(self.probes) - 1)
        last = math.ceil((min(end, len(self.probes)) - SLACK) * PROBES_A_SECOND)
        return Stretch(self.probes[first : max(last, first + 1)])


@dataclass(frozen=True)
class Stretch:
    probes: npt.NDArray[np.void]

    def measures(self) -> dict[str, float]:
        """One probe, as of a picture, has no motion."""
        own = {name: self.probes[name][name == "motion" :] for name in MEASURES}
        return {name: round(float(values.mean()), 2) for name, values in own.items() if len(values)}

    @property
    def is_black(self) -> bool:
        return bool(self.probes["is_black"].mean() >= 0.5)

    @property
    def is_frozen(self) -> bool:
        """It allows for a keyframe, which changes even a frozen picture a little."""
        return len(self.probes) > 1 and bool(self.probes["is_frozen"][1:].mean() >= 0.75)

    def signature(self) -> npt.NDArray[np.uint64]:
        """The hashes of an early, a middle and a late frame."""
        return self.probes["hash"][[sixths * len(self.probes) // 6 for sixths in (1, 3, 5)]].astype(np.uint64)

    def bars(self) -> tuple[float, float]:
        """The black bars that all frames have. Without a straight edge, black is only a dark background."""
        lit = self.probes[~self.probes["is_black"]]
        if not len(lit):
            return 0, 0
        least = lit["bars"].min(axis=0)
        rows, columns = least * (lit["has_edge"] & (lit["bars"] == least)).any(axis=0)
        return float(rows), float(columns)
