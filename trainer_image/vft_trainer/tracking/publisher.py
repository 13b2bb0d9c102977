"""Keeps metrics.jsonl, the report and the dashboards up to date, from a thread of rank 0."""

import logging
import threading
from typing import Self

from vft import history, paths, runfiles
from vft.errors import ExplainedError, Interrupted, Stale, UserError
from vft.report.page import Reporter
from vft.store import open_store
from vft_trainer.checkpoints.lease import Lease
from vft_trainer.pod import Pod
from vft_trainer.tracking.dashboards import Dashboards
from vft_trainer.tracking.journal import Journal

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 60


class Publisher:
    """Nothing that goes wrong here stops training."""

    def __init__(self, pod: Pod, journal: Journal, lease: Lease) -> None:
        self._pod, self._journal, self._key = pod, journal, f"{paths.ATTEMPTS}/{lease.writer_id}.json"
        # Not the pod's store, whose requests count as signs of life and would hide a hang.
        self._output = open_store(pod.output.url(), pod.request.spec.storage, patient=False)
        self._lease, self._reporter = Lease(self._output, lease.writer_id), Reporter(self._output)
        self._dashboards = Dashboards(pod.run, self._output, pod.scratch)
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._keep_refreshing, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._over.set()
        if error and not isinstance(error, Interrupted | Stale | UserError):  # A restart should not wait.
            return
        with self._pod.waiting():
            self._thread.join()
            self._refresh(error, last=True)
            self._dashboards.close()

    def _keep_refreshing(self) -> None:
        pause = _FIRST_PAUSE
        while not self._over.wait(pause):
            self._refresh()
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _refresh(self, ending: BaseException | None = None, *, last: bool = False) -> None:
        steps, attempt = list(self._journal.steps), self._journal.attempt()
        attempt = attempt.but(ending=str(ending) if ending else None, failed=isinstance(ending, UserError))
        try:
            self._output.write(self._key, runfiles.to_json(attempt))
            self._lease.check()
            self._output.write(paths.METRICS, history.to_lines(steps))
            self._reporter.publish(steps)
        except ExplainedError as error:
            log.warning("The report was not refreshed: %s", error)
            return
        self._dashboards.update(steps if last else steps[:-1])  # The newest may yet get its held-out loss.
