"""Keeps metrics.jsonl, the report and the dashboards up to date, from a thread of rank 0."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vft.common.errors import ExplainedError, Interrupted, Stale, UserError
from vft.report.page import Reporter
from vft.runs import history, paths, record_files
from vft.runs.run_record import Run
from vft_trainer.outputs.lease import Lease
from vft_trainer.tracking.dashboards import Dashboards
from vft_trainer.tracking.recorder import Recorder

log = logging.getLogger(__name__)

_FIRST_PAUSE = 2
_LONGEST_PAUSE = 60


@dataclass
class Publisher:
    """Publishes while it is entered. Nothing that goes wrong here stops training."""

    run: Run
    recorder: Recorder
    lease: Lease
    """Its output's requests must not count as heartbeats, or this thread would hide a hang."""
    scratch: Path
    keep_alive: Callable[[], AbstractContextManager[None]]

    def __post_init__(self) -> None:
        self._key = f"{paths.ATTEMPTS}/{self.lease.writer_id}.json"
        self._reporter = Reporter(self.lease.output)
        self._dashboards = Dashboards(self.run, self.lease.output, self.scratch)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_refreshing, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._over.set()
        if error and not isinstance(error, Interrupted | Stale | UserError):  # A restart should not wait.
            return
        with self.keep_alive():
            self._thread.join()
            self._refresh(error, last=True)
            self._dashboards.close()

    def _keep_refreshing(self) -> None:
        pause = _FIRST_PAUSE
        while not self._over.wait(pause):
            self._refresh()
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _refresh(self, ending: BaseException | None = None, *, last: bool = False) -> None:
        steps = list(self.recorder.steps)
        attempt = self.recorder.attempt()
        attempt = attempt.but(ending=str(ending) if ending else None, failed=isinstance(ending, UserError))
        try:
            self.lease.output.write(self._key, record_files.to_json(attempt))
            self.lease.check()
            self.lease.output.write(paths.METRICS, history.to_lines(steps))
            self._reporter.publish(steps)
        except ExplainedError as error:
            log.warning("The report was not refreshed: %s", error)
            return
        self._dashboards.update(steps if last else steps[:-1])  # The newest may yet get its held-out loss.
