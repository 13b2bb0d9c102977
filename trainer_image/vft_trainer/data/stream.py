"""Training's way to the cache: from S3, through a bounded copy on the pod's disk."""

import contextlib
import threading

from vft.errors import Stale, UserError
from vft.store import open_store
from vft_trainer.data.damage import note_damage
from vft_trainer.data.entries import DamagedEntry, read_entry
from vft_trainer.data.keys import CacheKeys
from vft_trainer.families.base import Tensors
from vft_trainer.pod import Pod


class EntryStream:
    """A pod's ranks share the copy. It never evicts: in shuffled epochs, a new entry is due no sooner."""

    def __init__(self, pod: Pod) -> None:
        compute = pod.run.spec.compute
        self._cache, self._receipt = pod.store(pod.run.spec.storage.cache), CacheKeys(pod.run).receipt
        self._output = pod.output
        self._disk = open_store(str(pod.scratch.parent / "entries"))
        share = compute.disk_cache_gigabytes * 1e9 / (compute.gpus_per_node or 1)
        self._room, self._lock = 0 if self._cache.local_path("") else share, threading.Lock()

    def read(self, key: str) -> Tensors:
        with contextlib.suppress(Stale):
            return read_entry(self._disk, key)[0]
        try:
            tensors, content = read_entry(self._cache, key)
        except Stale as error:
            self._cache.delete(self._receipt)  # Or the next scan would take its word for this entry.
            if isinstance(error, DamagedEntry):
                note_damage(self._output, key)
            raise
        if self._reserve(len(content)):
            with contextlib.suppress(UserError):  # A full disk only makes the copy smaller.
                if not self._disk.create(key, content):
                    self._reserve(-len(content))
        return tensors

    def _reserve(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._room
            self._room -= size * fits
            return fits
