"""Writes one pod's log into the run's output, and keeps it and its predecessors within bounds."""

import collections
import hashlib
import socket
from collections.abc import Iterable
from datetime import UTC, datetime

from vft.common.errors import UserError
from vft.protocol.stages import Outcome, Stage, StageRequest
from vft.runs import paths, record_files
from vft.runs.kept_logs import BETWEEN_BEATS, KeptLog, PodState, files_by_log
from vft.store import open_store
from vft.store.base import exists
from vft.store.links import LinkedFolders

PART_BYTES = 128 << 10
"""A part is written anew each time that it grows."""
PARTS_KEPT = 32
"""The first, and the newest."""
LOGS_KEPT = 10
"""For each stage and index."""


class LogWriter:
    """After an error it can be asked to write again, and then loses and repeats nothing."""

    def __init__(self, request: StageRequest, index: int, started_at: datetime) -> None:
        storage = request.spec.storage
        self._output = open_store(storage.output, storage, patient=False)
        self._log = KeptLog(started_at, request.stage, index)
        self._request_hash = hashlib.sha256(
            request.but(signing_key=None).model_dump_json().encode()
        ).hexdigest()
        self._waiting: collections.deque[bytes] = collections.deque()
        self._number = 0
        self._part = b""
        self._last_beat: datetime | None = None
        self._stored_restart: datetime | None = None
        self._has_pruned = False

    @property
    def has_waiting_lines(self) -> bool:
        return bool(self._waiting)

    def add(self, lines: Iterable[str]) -> None:
        self._waiting.extend(f"{line}\n".encode() for line in lines)

    def write(self, outcome: Outcome | None = None, *, caused_restart_at: datetime | None = None) -> None:
        """Stores the lines that wait, and then any outcome. With nothing to say, it makes no request."""
        is_beat_due = not self._last_beat or datetime.now(UTC) - self._last_beat >= BETWEEN_BEATS
        is_beat_due |= caused_restart_at != self._stored_restart
        if not (self._waiting or outcome or is_beat_due) or self._has_no_run():
            return
        if not self._last_beat and (links := LinkedFolders(self._output).above(self._log.state_key)):
            raise UserError(f"{self._output.url(links[0])} is a link, which may lead to another run's files")
        if is_beat_due:
            self._write_state(None, caused_restart_at)
        while self._waiting:
            self._write_part()
        if outcome:
            self._write_state(outcome, caused_restart_at)
        if not self._has_pruned:
            self._has_pruned = True
            self._prune_older_logs()

    def _has_no_run(self) -> bool:
        """Whether the run has been deleted, or its volume is not mounted here. A first scan has none yet."""
        return self._log.stage is not Stage.SCAN and not exists(self._output, paths.RUN)

    def _write_state(self, outcome: Outcome | None, caused_restart_at: datetime | None) -> None:
        now = datetime.now(UTC)
        state = PodState(
            host=socket.gethostname(),
            request_hash=self._request_hash,
            updated_at=now,
            outcome=outcome,
            caused_restart_at=caused_restart_at,
        )
        self._output.write(self._log.state_key, record_files.to_json(state))
        self._last_beat, self._stored_restart = now, caused_restart_at

    def _write_part(self) -> None:
        if len(self._part) >= PART_BYTES:
            if (oldest := self._number + 2 - PARTS_KEPT) > 0:
                self._output.delete(self._log.part_key(oldest))
            self._number, self._part = self._number + 1, b""
        content, taken = bytearray(self._part), 0
        for line in self._waiting:
            if len(content) >= PART_BYTES:
                break
            content += line
            taken += 1
        self._output.write(self._log.part_key(self._number), bytes(content))
        self._part = bytes(content)
        for _ in range(taken):
            self._waiting.popleft()

    def _prune_older_logs(self) -> None:
        files = files_by_log(self._output, self._log.series)
        links = LinkedFolders(self._output)
        for log in sorted(files.keys() - {self._log}, reverse=True)[LOGS_KEPT - 1 :]:
            if not links.above(log.state_key):
                for key in files[log]:
                    self._output.delete(key)
