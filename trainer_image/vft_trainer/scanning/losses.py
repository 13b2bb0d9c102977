"""How much footage a set loses with the clips that it cannot use.

A usable film counts by its windows, so one that is rejected or missing must count by those it would have had.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from vft.runs.dataset_report import Problem
from vft_trainer.decoding.media import PICTURES, extension
from vft_trainer.scanning.accounting import NO_FILE


@dataclass
class Losses:
    _usable_videos: int = 0
    _usable_windows: int = 0
    _further_windows: int = 0
    seconds_by_content: dict[str, float] = field(default_factory=dict)
    """The lengths of the files of the rejected clips."""
    _unmeasured: list[Problem] = field(default_factory=list)

    def add_usable_video(self, windows: int) -> None:
        self._usable_videos += 1
        self._usable_windows += windows

    def add_rejected(self, content: str, windows: int, seconds: float) -> None:
        """For a clip whose header could be read. `seconds` is the length of its whole file."""
        self._further_windows += windows - 1
        self.seconds_by_content[content] = seconds

    def add_unmeasured(self, problems: Iterable[Problem]) -> None:
        """For clips whose lengths are not known. Each video is taken for an average one."""
        self._unmeasured += (problem for problem in problems if extension(problem.path) not in PICTURES)

    def further_windows(self, *, missing: bool) -> int:
        """The windows of the missing or the rejected clips, beyond the one for which each is listed."""
        average = max(self._usable_windows / self._usable_videos, 1) if self._usable_videos else 1
        unmeasured = sum((problem.reason == NO_FILE) == missing for problem in self._unmeasured)
        return round(unmeasured * (average - 1)) + (0 if missing else self._further_windows)

    def unmeasured_paths(self) -> Collection[str]:
        return {problem.path for problem in self._unmeasured if problem.reason != NO_FILE}
