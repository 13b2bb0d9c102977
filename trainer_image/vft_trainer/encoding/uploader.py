"""Uploads entries behind the encoder, and counts them in a file of the run's."""

import collections
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from vft.common.errors import UserError
from vft.runs import paths, record_files
from vft.runs.results import EncodeStats
from vft.store import Store
from vft_trainer.cache.entries import add_entry
from vft_trainer.encoding.encoders import Encoded, EntryKind
from vft_trainer.engine.fast_paths.selector import FastPathSelector
from vft_trainer.runtime.devices import use_one_thread
from vft_trainer.runtime.progress import ProgressReporter

_UPLOADS_AT_ONCE = 16


@dataclass
class Uploader:
    cache: Store
    output: Store
    fast_paths: FastPathSelector
    progress: ProgressReporter
    total: int
    on_uploaded: Callable[[str], None]

    def __post_init__(self) -> None:
        self._done = 0
        self._threads = ThreadPoolExecutor(_UPLOADS_AT_ONCE + 1, initializer=use_one_thread)
        self._pending: collections.deque[Future[EntryKind | None]] = collections.deque()
        self._added: collections.Counter[EntryKind | None] = collections.Counter()
        self._stats_key = f"{paths.ENCODE_STATS}/{uuid.uuid4().hex}.json"
        self._stats_write = self._threads.submit(lambda: None)  # At most one is under way.
        self.seconds_waited = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        """Finishes the uploads, also when the next clip has ended the stage."""
        self._threads.shutdown()
        self._added.update(upload.result() for upload in self._pending if not upload.exception())
        self._write_stats()
        for upload in self._pending:
            upload.result()
        self._report(len(self._pending))

    def add(self, entries: Iterable[Encoded | None]) -> None:
        """Uploads each entry as it comes. None stands for one that needs no upload."""
        for entry in entries:
            self._pending.append(self._threads.submit(self._upload, entry))
            since = time.monotonic()
            while self._pending and (len(self._pending) > _UPLOADS_AT_ONCE or self._pending[0].done()):
                self._added[self._pending.popleft().result()] += 1
                self._report(1)
                if self._stats_write.done():
                    self._stats_write = self._threads.submit(self._write_stats)
            self.seconds_waited += time.monotonic() - since

    def _report(self, more: int) -> None:
        self._done += more
        total = max(self.total, self._done)  # An example that moves to another bucket may need more.
        self.progress.count(self._done, total, "cache entries", saved=self._done)

    def _upload(self, entry: Encoded | None) -> EntryKind | None:
        """Gives the entry's kind, if it is new to the cache."""
        if entry is None:
            return None
        if not all(tensor.isfinite().all() for tensor in entry.tensors.values()):
            raise UserError(
                f"the encoder's output for {entry.origin} is not finite; check its weights and its precision"
            )
        is_new = add_entry(self.cache, entry.key, entry.tensors)
        self.on_uploaded(entry.key)
        return entry.kind if is_new else None

    def _write_stats(self) -> None:
        stats = EncodeStats(
            latents_encoded=self._added["target"],
            conditions_encoded=self._added["condition"],
            texts_encoded=self._added["text"],
            fast_paths=dict(self.fast_paths.chosen),
            fast_path_timings=dict(self.fast_paths.timings),
        )
        self.output.write(self._stats_key, record_files.to_json(stats))
