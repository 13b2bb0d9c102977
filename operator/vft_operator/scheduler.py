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
_PAUSE_OVER_POLL = 3
_LONGEST_PAUSE_SECONDS = 2


def _pause_after_poll(seconds: float) -> float:
    """How long a thread starts no other poll, after one that took `seconds`.

    Polls thus slow down when the API server or Python's one core is busy, and leave room for changes. The
    limit is for those that only waited, as for a pod that does not answer.
    """
    return min(_PAUSE_OVER_POLL * seconds, _LONGEST_PAUSE_SECONDS)


class Scheduler:
    """Changes and polls each have `threads` of their own, so that no change waits for hundreds of polls."""

    def __init__(self, work: Callable[[str, str], timedelta | None], *, threads: int) -> None:
        self._work = work
        self._slots_for_changes = asyncio.Semaphore(threads)
        self._slots_for_polls = asyncio.Semaphore(threads)
        self._threads = ThreadPoolExecutor(2 * threads)
        self._wakeups: dict[Key, asyncio.Event] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._started: dict[Key, float] = {}

    def wake(self, key: Key) -> None:
        self.poll(key)
        self._wakeups[key].set()

    def poll(self, key: Key) -> None:
        """Gives a run a pass in its turn, unless it has one coming."""
        if key not in self._wakeups:
            self._wakeups[key] = asyncio.Event()
            task = asyncio.create_task(self._serve(key))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def stuck(self) -> list[Key]:
        return [
            key for key, since in self._started.copy().items() if time.monotonic() - since > _STUCK_SECONDS
        ]

    async def _serve(self, key: Key) -> None:
        wakeup = self._wakeups[key]
        while True:
            slots = await self._take_slot(wakeup)
            wakeup.clear()
            loop = asyncio.get_running_loop()
            start = loop.time()
            delay = await loop.run_in_executor(self._threads, self._pass, key)
            pause = _pause_after_poll(loop.time() - start) if slots is self._slots_for_polls else 0
            loop.call_later(pause, slots.release)
            if delay is not None:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(wakeup.wait(), delay.total_seconds())
            elif not wakeup.is_set():
                del self._wakeups[key]
                return

    async def _take_slot(self, wakeup: asyncio.Event) -> asyncio.Semaphore:
        """Gives the semaphore to release. A poll leaves its queue if the run changes meanwhile."""
        if not wakeup.is_set():
            turn = asyncio.create_task(self._slots_for_polls.acquire())
            change = asyncio.create_task(wakeup.wait())
            await asyncio.wait([turn, change], return_when=asyncio.FIRST_COMPLETED)
            change.cancel()
            if not turn.cancel():
                return self._slots_for_polls
        await self._slots_for_changes.acquire()
        return self._slots_for_changes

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
