"""What a stage gets from the pod that it runs in."""

import collections
import contextlib
import functools
import logging
import sys
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from tqdm import tqdm

from vft import paths, runfiles
from vft.errors import UserError
from vft.formatting import duration
from vft.runfiles import Run
from vft.stages import Network, Progress, Stage, StageRequest
from vft.store import Store, open_store
from vft_trainer.supervisor.mailbox import Mailbox

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_BARS = 10, 0.2


class Pod:
    def __init__(self, request: StageRequest, index: int, *, worker: int = 0) -> None:
        self.request, self.index, self.worker = request, index, worker
        self.mailbox = Mailbox.of(request, index)
        self.scratch = request.scratch / f"pod-{index}" / f"worker-{worker}"
        self.scratch.mkdir(exist_ok=True)
        self.started, self.started_at = time.monotonic(), datetime.now(UTC)
        self.network: Network | None = None
        self._pace: collections.deque[tuple[float, int]] = collections.deque(maxlen=200)
        self._last_line, self._last_done = time.monotonic(), 0

    def store(self, location: str, *, patient: bool = True) -> Store:
        """Each request counts as a sign of life, so that waiting out an outage is not taken for a hang."""
        return open_store(location, self.request.spec.storage, patient=patient, on_request=self.mailbox.beat)

    @functools.cached_property
    def output(self) -> Store:
        return self.store(self.request.spec.storage.output)

    @functools.cached_property
    def run(self) -> Run:
        """As the scan left it."""
        if run := runfiles.find(self.output, paths.RUN, Run):
            return run
        raise UserError(
            f"{self.output.url(paths.RUN)}, which the scan wrote, is not there;"
            " a folder must be on a volume that every pod mounts"
        )

    def report(self, done: int, total: int, *, unit: str, **details: Any) -> None:
        """`details` are fields of Progress."""
        self.mailbox.beat()
        if self.worker:
            return
        now = time.monotonic()
        self._pace.append((now, done))
        since, then = self._pace[0]
        left = (total - done) * (now - since) / (done - then) if done > then else None
        progress = Progress(done=done, total=total, seconds_left=left, network=self.network, **details)
        self.mailbox.post_progress(progress)
        if self.request.stage is not Stage.TRAIN or self.index == 0:  # A gang's pods would all say the same.
            self._show(progress, unit)

    def _show(self, progress: Progress, unit: str) -> None:
        """A bar on a terminal, and in a log a line now and then."""
        done, total, left, now = progress.done, progress.total, progress.seconds_left, time.monotonic()
        on_terminal = sys.stderr.isatty() and self.index == 0
        pause = _SECONDS_BETWEEN_BARS if on_terminal else _SECONDS_BETWEEN_LINES
        if not (done == total > self._last_done or now - self._last_line > pause):
            return
        self._last_line, self._last_done = now, done
        line = f"{done}/{total} {unit}" + ("" if progress.loss is None else f", loss {progress.loss:.4f}")
        line += f", {duration(left)} left" if left else ""
        if on_terminal and done < total:
            bar = tqdm.format_meter(
                done, total, 0, prefix=line, bar_format="{percentage:3.0f}%|{bar:24}| {desc}"
            )
            print(f"\r\x1b[K{bar}", end="", file=sys.stderr, flush=True)
        else:
            log.info(line)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Keeps the watchdog away during a long call that has time-outs of its own."""
        over = threading.Event()

        def beat() -> None:
            while not over.wait(1):
                self.mailbox.beat()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            over.set()
