"""Keeps the list of a prefix's runs at hand, since reading a thousand of them takes a while."""

import threading
import time
from dataclasses import dataclass

from vft.common.errors import ExplainedError
from vft.runs.run_list import Listing, list_all
from vft.store import Store

_FRESH_SECONDS = 4.0
_REST_FACTOR = 3
"""After a reading it rests so many times as long, so that a large prefix leaves time for other screens."""
_FIRST_WAIT_SECONDS = 1.5


@dataclass(frozen=True)
class Snapshot:
    listing: Listing | None = None
    """The last one that could be read. It is None until there is one."""
    problem: str | None = None
    """Why the last reading failed, if it did."""


class RunIndex:
    """It reads the store again in the background, and only while someone keeps asking."""

    def __init__(self, root: Store) -> None:
        self._root = root
        self._snapshot = Snapshot()
        self._due = 0.0
        self._reading = threading.Lock()
        self._has_tried = threading.Event()

    def snapshot(self) -> Snapshot:
        if time.monotonic() >= self._due and self._reading.acquire(blocking=False):
            threading.Thread(target=self._read, daemon=True).start()
        self._has_tried.wait(_FIRST_WAIT_SECONDS)
        return self._snapshot

    def _read(self) -> None:
        start, rest = time.monotonic(), 0.0
        try:
            self._snapshot = Snapshot(list_all(self._root))
            rest = _REST_FACTOR * (time.monotonic() - start)
        except ExplainedError as error:
            self._snapshot = Snapshot(self._snapshot.listing, str(error))
        except Exception:
            self._snapshot = Snapshot(
                self._snapshot.listing, "vft ui has failed. Its terminal has the details."
            )
            raise
        finally:
            self._due = time.monotonic() + max(rest, _FRESH_SECONDS)
            self._reading.release()
            self._has_tried.set()
