"""The logs that pods keep in their run's output: how they are stored, and reading them.

Each pod has a folder of its own, with its state and its text in numbered parts. No two pods write one file.
"""

import contextlib
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime

from vft.common.formatting import printable
from vft.common.records import Versioned
from vft.protocol.stages import Outcome, Stage
from vft.runs import paths, record_files
from vft.store import Missing, Store

BETWEEN_BEATS = timedelta(minutes=1)
SILENCE = 3 * BETWEEN_BEATS
"""A pod that has not written its state for this long is taken for dead."""
SECONDS_BETWEEN_POLLS = 2.0

_TIME_FORMAT = "%Y%m%dT%H%M%S.%f%z"
LOG_FILES = re.compile(
    rf"(?P<folder>{paths.LOGS}/(?P<stage>{'|'.join(Stage)})/pod-(?P<index>\d{{3}})/(?P<start>\d{{8}}T\d{{6}}\.\d{{6}}Z))"
    rf"/(?:{re.escape(paths.POD_STATE)}|(?P<part>\d{{8}})\.log)"
)


class PodState(Versioned):
    host: str
    request_hash: str
    """All the pods of an attempt have the same. So may those of another attempt, at another time."""
    updated_at: AwareDatetime
    outcome: Outcome | None = None
    """Unset while the pod runs, and for good if it is killed."""
    caused_restart_at: AwareDatetime | None = None
    """When a failure in this pod last made its gang restart in place."""

    @property
    def is_lost(self) -> bool:
        return not self.outcome and datetime.now(UTC) - self.updated_at > SILENCE


@dataclass(frozen=True, order=True)
class KeptLog:
    """Names one pod's log. Logs sort from the oldest."""

    started_at: datetime
    stage: Stage
    index: int

    @property
    def series(self) -> str:
        """The folder that it shares with the logs of the same stage and index in other attempts."""
        return f"{paths.LOGS}/{self.stage}/pod-{self.index:03d}"

    @property
    def folder(self) -> str:
        return f"{self.series}/{self.started_at.astimezone(UTC):%Y%m%dT%H%M%S.%fZ}"

    @property
    def state_key(self) -> str:
        return f"{self.folder}/{paths.POD_STATE}"

    def part_key(self, number: int) -> str:
        return f"{self.folder}/{number:08d}.log"


def files_by_log(output: Store, folder: str = paths.LOGS) -> dict[KeptLog, list[str]]:
    """The keys of each log below a folder. A user may have other files there."""
    found: dict[KeptLog, list[str]] = {}
    for entry in output.list(folder):
        if name := LOG_FILES.fullmatch(entry.key):
            with contextlib.suppress(ValueError):  # The digits are no date.
                started_at = datetime.strptime(name["start"], _TIME_FORMAT).astimezone(UTC)
                log = KeptLog(started_at, Stage(name["stage"]), int(name["index"]))
                found.setdefault(log, []).append(entry.key)
    return found


def load_state(output: Store, log: KeptLog) -> PodState | None:
    return record_files.find_intact(output, log.state_key, PodState)


def read_lines(output: Store, log: KeptLog, *, follow: bool) -> Iterator[str]:
    """A log's lines. With `follow`, also those that come until its pod has ended."""
    reader = _PartReader(output, log)
    while True:
        state = load_state(output, log)  # First, since a pod writes its outcome after its last line.
        yield from reader.new_lines()
        if not state or state.outcome:
            return
        if state.is_lost:
            yield "[The log breaks off here: its pod was killed, or lost the store.]"
            return
        if not follow:
            return
        time.sleep(SECONDS_BETWEEN_POLLS)


class _PartReader:
    """Only the newest part grows, and always by whole lines."""

    def __init__(self, output: Store, log: KeptLog) -> None:
        self._output = output
        self._log = log
        self._number = -1
        self._offset = 0

    def new_lines(self) -> Iterator[str]:
        names = ((LOG_FILES.fullmatch(entry.key), entry) for entry in self._output.list(self._log.folder))
        sizes = {int(name["part"]): entry.size for name, entry in names if name and name["part"]}
        for number, size in sorted(sizes.items()):
            if (number, size) > (self._number, self._offset):
                with contextlib.suppress(Missing):  # Its pod has just pruned it.
                    yield from self._new_lines_of(number, self._output.read(self._log.part_key(number)))

    def _new_lines_of(self, number: int, content: bytes) -> Iterator[str]:
        if number > self._number + 1:
            yield "[Lines are left out here: a pod keeps only the start and the end of a long log.]"
        new = content[self._offset :] if number == self._number else content
        self._number, self._offset = number, len(content)
        for line in new.splitlines():
            yield printable(line.decode(errors="replace"))
