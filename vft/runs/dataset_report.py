"""What a scan found in a dataset, as `dataset/report.json` stores it."""

from dataclasses import dataclass
from typing import Literal

from vft.common.formatting import redacted
from vft.common.records import Record, Versioned


@dataclass(frozen=True, slots=True)
class Problem:
    """Why a clip is not used. It is no Record, because a report may hold a million."""

    path: str
    reason: str
    code: Literal["noCaption"] | None = None
    """Set for a reason that a program acts on."""
    captions: str | None = None
    """The captions of a window that is left out, one on each line."""

    def __post_init__(self) -> None:
        """Redacts the path and the reason: an index may list signed URLs, and reports are passed around."""
        object.__setattr__(self, "path", redacted(self.path))
        object.__setattr__(self, "reason", redacted(self.reason))


class UnusedFiles(Record):
    """Files of one kind that are in the dataset's folder, but are no clip, caption or index of it."""

    extension: str
    count: int
    example: str
    ours: str | None = None
    """What they are if our commands wrote them, such as "a cache". `extension` is then the example's."""


class Counts(Record):
    """The numbers of clips in one set, or in all sets. Each window counts as a clip."""

    layout: str
    listed: int = 0
    used: int = 0
    missing: int = 0
    rejected: int = 0
    further_missing_windows: int = 0
    """The windows that missing videos would have given, beyond the one for which each is counted."""
    further_rejected_windows: int = 0
    """The windows that rejected videos would have given, beyond the one for which each is counted."""
    filtered_out: int = 0
    left_out: int = 0
    """Windows, for what they show. They do not count as listed."""
    held_out: int = 0
    """How many of the used clips are never trained on."""
    draws_an_epoch: int = 0
    masked: int = 0
    without_sound: int = 0
    """How many of the used clips train only the picture of a model that has sound."""
    buckets: dict[str, int] = {}
    footage_seconds: float = 0
    """The whole length of the videos, the rejected ones included."""
    rejected_seconds: float = 0
    """The length of the videos that the scan has rejected whole."""
    videos_of_unknown_length: int = 0
    """Rejected videos that `footage_seconds` lacks, since they could not be read."""
    used_seconds: float = 0


class SetReport(Counts):
    name: str
    source: str


class DatasetReport(Counts, Versioned):
    sets: list[SetReport] = []
    """One without a name stands for `data.source`. An older report may list none."""
    truncated_captions: int = 0
    fallback_captions: int = 0
    clips_with_repeated_frames: int = 0
    passed_over: list[UnusedFiles] = []
    unused_columns: list[str] = []
    unused_indexes: list[str] = []
    warnings: list[str] = []
    index_warnings: list[str] = []
    """The warnings which say that the dataset may have been misread."""
    problems: list[Problem] = []
    left_out_windows: list[Problem] = []
