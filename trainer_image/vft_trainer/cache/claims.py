"""Lets runs that start together share the encoding. A claim only saves work: nothing breaks without one."""

import contextlib
import time
from collections.abc import Callable, Sequence

from vft.common.prefetch import prefetched
from vft.runs.cache import LISTS
from vft.store import Missing, Store
from vft.store.base import exists
from vft_trainer.runtime.hashing import short_digest

_ABANDONED_SECONDS = 900
_PATIENCE_SECONDS = 120
"""How long a pod's GPU waits for claims of which none ends. Their holder may have been killed."""


class Claims:
    """One pod's. A run's own earlier claims are those of a pod that has died, and are taken over."""

    def __init__(self, cache: Store, run_id: str) -> None:
        self._cache = cache
        self._owner = run_id.encode()
        self._held: set[str] = set()
        self.left_to_others: set[str] = set()

    def take(self, keys: Sequence[str]) -> bool:
        """Whether this pod is to encode these entries of one example. The last of them stands for all."""
        claim = _claim(keys[-1])
        if self._cache.create(claim, self._owner) or self._is_free(claim):
            self._held.add(keys[-1])
            if not all(exists(self._cache, key) for key in keys):
                return True
            self.release(keys[-1])
        else:
            self.left_to_others.add(keys[-1])
        return False

    def release(self, key: str) -> None:
        if key in self._held:
            self._held.discard(key)
            self._cache.delete(_claim(key))

    def wait_for_others(self, beat: Callable[[], None]) -> None:
        """First releases what is left, such as rejected clips, or two pods could wait for each other."""
        list(prefetched(self.release, list(self._held), ahead=16))
        pending = set(map(_claim, self.left_to_others))
        since = time.monotonic()
        while (held := self._cache.present(pending)) and time.monotonic() - since < _PATIENCE_SECONDS:
            since = time.monotonic() if held != pending else since
            pending = held
            beat()
            time.sleep(1)

    def _is_free(self, claim: str) -> bool:
        with contextlib.suppress(Missing):
            is_abandoned = time.time() - self._cache.stat(claim).modified > _ABANDONED_SECONDS
            return is_abandoned or self._cache.read(claim) == self._owner
        return True


def _claim(key: str) -> str:
    """Beside the runs' lists. A folder of their own would be removed when empty, under another's write."""
    return f"{LISTS}/{short_digest(key)}.claim"
