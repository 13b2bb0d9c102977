"""Keeps a pod's log in the run's output as it goes, on a thread for which no stage waits."""

import logging
import threading
from datetime import UTC, datetime

from vft.common.formatting import first_line, size
from vft.protocol.stages import Outcome, Stage, StageRequest
from vft_trainer.supervisor.log_text import LogText
from vft_trainer.supervisor.mailbox import Mailbox

log = logging.getLogger(__name__)

SECONDS_BETWEEN_WRITES = 5.0
SECONDS_TO_FINISH = 3.0
MOST_BYTES_HELD = 512 << 10


class LogKeeper:
    def __init__(self, request: StageRequest, index: int) -> None:
        self._request = request
        self._index = index
        self._started_at = datetime.now(UTC)
        self._text = LogText(request.signing_key)
        self._lock = threading.Lock()
        self._held = bytearray()
        self._bytes_dropped = 0
        self._outcome: Outcome | None = None
        self._caused_restart_at: datetime | None = None
        self._has_ended = threading.Event()
        self._has_warned = False
        self._thread = threading.Thread(target=self._keep, daemon=True)

    def start(self) -> None:
        # "Waiting for the store" says that the stage waits, which it does not for this thread.
        logging.getLogger("vft.common.retry").addFilter(lambda record: record.thread != self._thread.ident)
        self._thread.start()

    def hold(self, lines: bytes) -> None:
        """Takes whole lines, and never waits for the store. If that falls behind, the oldest are dropped."""
        with self._lock:
            self._held += lines
            if (excess := len(self._held) - MOST_BYTES_HELD) > 0:
                dropped = self._held.index(b"\n", excess - 1) + 1
                del self._held[:dropped]
                self._bytes_dropped += dropped

    def note_restart(self) -> None:
        """Notes that a failure in this pod has made its gang restart in place."""
        self._caused_restart_at = datetime.now(UTC)

    def finish(self, outcome: Outcome) -> None:
        """Gives the last lines and the outcome a moment to reach the store."""
        message = self._text.without_secrets(outcome.message)
        self._outcome = outcome.but(message=message, progress=None, plan=None)
        self._has_ended.set()
        self._thread.join(SECONDS_TO_FINISH)

    def _keep(self) -> None:
        # It imports boto3, for which the workers' start should not wait.
        from vft.runs.log_writer import LogWriter

        writer = None
        while True:
            outcome, restart = self._outcome, self._caused_restart_at
            try:
                if self._may_write():
                    writer = writer or LogWriter(self._request, self._index, self._started_at)
                    # They are from a write that failed. No more are taken until it works.
                    if writer.has_waiting_lines:
                        writer.write(caused_restart_at=restart)
                    if not writer.has_waiting_lines:
                        writer.add(self._take_lines())
                        writer.write(outcome, caused_restart_at=restart)
            except Exception as error:
                self._warn_once(error)
            if outcome:
                return
            self._has_ended.wait(SECONDS_BETWEEN_WRITES)

    def _may_write(self) -> bool:
        """Only a scan can find that the output is not this run's, or must be left as it is."""
        request = self._request
        return request.stage is not Stage.SCAN or Mailbox.of(request, self._index).may_keep_log()

    def _take_lines(self) -> list[str]:
        with self._lock:
            held, dropped = bytes(self._held), self._bytes_dropped
            self._held.clear()
            self._bytes_dropped = 0
        note = f"[{size(dropped)} are left out here, which came faster than they could be stored.]"
        return [*([note] if dropped else []), *self._text.lines(held)]

    def _warn_once(self, error: Exception) -> None:
        if not self._has_warned and not self._has_ended.is_set():
            self._has_warned = True
            log.warning("Warning: this log cannot be kept in the output for now: %s", first_line(error))
