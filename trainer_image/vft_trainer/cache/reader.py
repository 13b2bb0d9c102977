"""Reads cache entries for training: from S3, through a bounded copy on the pod's disk."""

import contextlib
import threading
from pathlib import Path

from vft.common.errors import Stale, UserError
from vft.runs.run_record import Run
from vft.store import Store, open_store
from vft_trainer.cache.damage import note_damage
from vft_trainer.cache.entries import DamagedEntry, read_entry
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.families.part import Tensors


class CacheReader:
    """A pod's ranks share the copy. It never evicts: in shuffled epochs, a new entry is due no sooner."""

    def __init__(self, run: Run, cache: Store, output: Store, folder: Path) -> None:
        compute = run.spec.compute
        self._cache = cache
        self._receipt = CacheKeys(run).receipt
        self._output = output
        self._disk = open_store(str(folder))
        share = compute.disk_cache_gigabytes * 1e9 / (compute.gpus_per_node or 1)
        self._bytes_left = 0 if cache.local_path("") else share
        self._lock = threading.Lock()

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
            fits = size <= self._bytes_left
            self._bytes_left -= size * fits
            return fits
