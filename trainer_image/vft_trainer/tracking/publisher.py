"""Keeps metrics.jsonl, the report and the dashboards up to date, from a thread of rank 0."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from vft.common.errors import ExplainedError, Interrupted, Stale, UserError
from vft.report.page import Reporter
from vft.runs import history, paths, record_files
from vft.runs.run_record import Run
from vft.store import Store
from vft_trainer.outputs.lease import Lease
from vft_trainer.tracking.dashboards import Dashboards
from vft_trainer.tracking.recorder import Recorder

log = logging.getLogger(__name__)

_FIRST_PAUSE = 2
_LONGEST_PAUSE = 60


class Publisher:
    """Publishes while it is entered. Nothing that goes wrong here stops training."""

    def __init__(
        self,
        run: Run,
        recorder: Recorder,
        writer_id: str,
        output: Store,
        scratch: Path,
        keep_alive: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """`output`'s requests must not count as heartbeats, or this thread would hide a hang."""
        self._recorder = recorder
        self._key = f"{paths.ATTEMPTS}/{writer_id}.json"
        self._output = output
        self._keep_alive = keep_alive
        self._lease = Lease(output, writer_id)
        self._reporter = Reporter(output)
        self._dashboards = Dashboards(run, output, scratch)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_refreshing, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._over.set()
        if error and not isinstance(error, Interrupted | Stale | UserError):  # A restart should not wait.
            return
        with self._keep_alive():
            self._thread.join()
            self._refresh(error, last=True)
            self._dashboards.close()

    def _keep_refreshing(self) -> None:
        pause = _FIRST_PAUSE
        while not self._over.wait(pause):
            self._refresh()
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _refresh(self, ending: BaseException | None = None, *, last: bool = False) -> None:
        steps = list(self._recorder.steps)
        attempt = self._recorder.attempt()
        attempt = attempt.but(ending=str(ending) if ending else None, failed=isinstance(ending, UserError))
        try:
            self._output.write(self._key, record_files.to_json(attempt))
            self._lease.check()
            self._output.write(paths.METRICS, history.to_lines(steps))
            self._reporter.publish(steps)
        except ExplainedError as error:
            log.warning("The report was not refreshed: %s", error)
            return
        self._dashboards.update(steps if last else steps[:-1])  # The newest may yet get its held-out loss.
