"""Ctrl-C, SIGTERM, a hang-up and `spec.deadlineSeconds`: each asks `vft run` to stop in good order."""

import math
import signal
import threading
import time
from typing import Self

from vft.common.errors import Interrupted

_SIGNALS: tuple[signal.Signals, ...] = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopRequest:
    """Catches the signals while it is entered, if that is in the main thread. Python lets no other do so."""

    def __init__(self, deadline_seconds: float | None) -> None:
        self._deadline = time.monotonic() + (deadline_seconds or math.inf)
        self._is_signalled = False
        self._abandoned: str | None = None

    def __enter__(self) -> Self:
        caught = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
        if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:  # The command runs under nohup.
            caught = caught[:-1]
        self._handlers = {number: signal.signal(number, self._on_signal) for number in caught}
        return self

    def __exit__(self, *details: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def is_set(self) -> bool:
        return self._is_signalled or bool(self._abandoned) or time.monotonic() > self._deadline

    def abandon(self, reason: str) -> None:
        """Asks for a stop after which the same command must not simply be run again."""
        self._abandoned = reason

    def wait(self, seconds: float) -> None:
        """Sleeps until the time is over or a stop is asked for. An Event's lock is not safe in a handler."""
        end = time.monotonic() + seconds
        while time.monotonic() < end and not self.is_set():
            time.sleep(0.05)

    def error(self, message: str) -> Interrupted:
        if self._abandoned:
            return Interrupted(f"{self._abandoned}, so this one has stopped")
        late = "spec.deadlineSeconds has passed: " if time.monotonic() > self._deadline else ""
        return Interrupted(f"{late}{message}; run the same command to continue")

    def _on_signal(self, *details: object) -> None:
        self._is_signalled = True
