"""Runs passes on threads: one at a time for each run, and again whenever it is woken or asks to be."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from vft_operator import metrics

log = logging.getLogger(__name__)

Key = tuple[str, str]
"""A namespace and a name."""

_AFTER_AN_ERROR = timedelta(seconds=5)
_STUCK_SECONDS = 600


class Scheduler:
    def __init__(self, work: Callable[[str, str], timedelta | None], *, threads: int) -> None:
        self._work = work
        self._threads = ThreadPoolExecutor(threads)
        self._wakeups: dict[Key, asyncio.Event] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._started: dict[Key, float] = {}

    def wake(self, key: Key) -> None:
        if key not in self._wakeups:
            self._wakeups[key] = asyncio.Event()
            task = asyncio.create_task(self._serve(key))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._wakeups[key].set()

    def stuck(self) -> list[Key]:
        return [
            key for key, since in self._started.copy().items() if time.monotonic() - since > _STUCK_SECONDS
        ]

    async def _serve(self, key: Key) -> None:
        wakeup = self._wakeups[key]
        while True:
            wakeup.clear()
            delay = await asyncio.get_running_loop().run_in_executor(self._threads, self._pass, key)
            if delay is not None:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(wakeup.wait(), delay.total_seconds())
            elif not wakeup.is_set():
                del self._wakeups[key]
                return

    def _pass(self, key: Key) -> timedelta | None:
        self._started[key] = time.monotonic()
        try:
            with metrics.PASS_SECONDS.time():
                return self._work(*key)
        except Exception:
            metrics.PASS_ERRORS.inc()
            log.exception("The pass over %s/%s failed, and will be repeated", *key)
            return _AFTER_AN_ERROR
        finally:
            del self._started[key]
