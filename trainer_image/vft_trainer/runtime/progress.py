"""Tells the supervisor that a worker is alive and how far it is, and shows that to a person."""

import collections
import logging
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NoReturn

from tqdm import tqdm

from vft.common.formatting import duration
from vft.protocol.stages import Network, Progress
from vft_trainer.runtime.periodic import repeating

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


class ProgressDisplay:
    """A bar on a terminal, and in a log a line now and then."""

    def __init__(self, *, may_draw: bool = True) -> None:
        """Of the processes that share a terminal, only one may draw on it."""
        self._draws = may_draw and sys.stderr.isatty()
        self._bar: tqdm[NoReturn] | None = None
        self._last_line = time.monotonic()
        self._last_done = 0

    def show(self, progress: Progress, unit: str) -> None:
        is_last = progress.done == progress.total > self._last_done
        self._last_done = progress.done
        if self._bar is not None and (is_last or self._bar.total != progress.total):
            self._bar.close()
            self._bar = None
        if self._draws and progress.done < progress.total:
            self._draw(progress, unit)
        elif is_last or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            loss = "" if progress.loss is None else f", loss {progress.loss:.4f}"
            left = f", {duration(progress.seconds_left)} left" if progress.seconds_left else ""
            log.info("%d/%d %s%s%s", progress.done, progress.total, unit, loss, left)

    def _draw(self, progress: Progress, unit: str) -> None:
        if self._bar is None:
            columns, rows = shutil.get_terminal_size()  # tqdm would draw nothing where a terminal says 0.
            self._bar = tqdm(
                initial=progress.done,
                total=progress.total,
                unit=f" {unit}",
                leave=False,
                ncols=columns,
                nrows=rows,
            )
        if progress.loss is not None:
            self._bar.set_postfix_str(f"loss {progress.loss:.4f}", refresh=False)
        self._bar.update(progress.done - self._bar.n)


@dataclass
class ProgressReporter:
    """A worker's heartbeat and progress. Made without arguments, it tells no one."""

    beat: Callable[[], None] = lambda: None
    post: Callable[[Progress], None] | None = None
    display: ProgressDisplay | None = None

    def __post_init__(self) -> None:
        self.network: Network | None = None
        """Goes with every report, once the gang has measured it."""
        self._pace: collections.deque[tuple[float, int]] = collections.deque(maxlen=200)

    def report(self, progress: Progress, unit: str) -> None:
        """Passes the progress on, with the time left at its recent pace."""
        self.beat()
        now = time.monotonic()
        self._pace.append((now, progress.done))
        since, done_then = self._pace[0]
        gain = progress.done - done_then
        left = (progress.total - progress.done) * (now - since) / gain if gain > 0 else None
        progress = progress.but(seconds_left=left, network=self.network)
        if self.post:
            self.post(progress)
        if self.display:
            self.display.show(progress, unit)

    def count(self, done: int, total: int, unit: str, *, saved: int = 0) -> None:
        """Reports work that has no figures besides how much of it is done."""
        self.report(Progress(done=done, total=total, saved=saved), unit)

    def keep_alive(self) -> AbstractContextManager[None]:
        """Keeps the heartbeat going during a long call that has time-outs of its own."""
        return repeating(self.beat, seconds=1)
