"""What earlier scans found out about a dataset's files, so that each is read only once."""

import functools
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import TypeAdapter

from vft.common.errors import UserError
from vft.common.prefetch import prefetched
from vft.runs.record_files import Damaged
from vft.store import Missing, Store
from vft_trainer.data import parquet
from vft_trainer.decoding.isolation import DecoderFailed
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.scanning.accounting import NO_FILE

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_SCHEMA = pa.schema({"key": pa.string(), "json": pa.string(), "rejection": pa.string()})
_SHARD = re.compile(r"/[0-9a-f]{32}\.parquet$")
_ROWS_IN_A_SHARD = 5000
_SECONDS_BETWEEN_SHARDS = 30
_MOST_SHARDS = 8


class ScanCache:
    """Saves findings in shards as they come, so that a scan that is killed loses half a minute."""

    def __init__(self, cache: Store, folder: str, progress: ProgressReporter) -> None:
        self._cache = cache
        self._folder = folder
        self._progress = progress

    def map(
        self,
        work: Callable[[T], R],
        items: Sequence[T],
        *,
        topic: str,
        returns: type[R],
        key: Callable[[T], str] = attrgetter("version"),
        at_once: int = 48,
    ) -> list[R | Rejected]:
        """The result of `work` for each item, from an earlier scan if there was one.

        `work` must give the same for the same `topic` and `key`. The topic starts with a plural noun.
        Items that are files need no `key`: they go by their versions.
        """
        if not items:
            return []
        folder = f"{self._folder}/{topic}"
        adapter = TypeAdapter(returns)
        found: dict[str, Any] = dict.fromkeys(map(key, items))
        shards = [entry.key for entry in self._cache.list(folder) if _SHARD.search(entry.key)]
        parse = functools.lru_cache(4096)(adapter.validate_json)  # Alike findings share their memory.
        for batch in self._batches(shards):
            for name, value, rejection in zip(*batch.to_pydict().values(), strict=True):
                if name in found:
                    found[name] = Rejected(rejection) if rejection else parse(value)

        new = {name: item for item in items if found[name := key(item)] is None}
        rows = []
        saved = time.monotonic()
        findings = prefetched(lambda item: _attempt(work, item), new.values(), ahead=at_once)
        for done, (name, (finding, lasting)) in enumerate(zip(new, findings, strict=True), start=1):
            found[name] = finding
            if lasting and isinstance(finding, Rejected):
                rows.append({"key": name, "rejection": str(finding)})
            elif lasting:
                rows.append({"key": name, "json": adapter.dump_json(found[name]).decode()})
            due = len(rows) == _ROWS_IN_A_SHARD or time.monotonic() - saved > _SECONDS_BETWEEN_SHARDS
            if rows and (due or done == len(new)):
                shards.append(self._save(folder, [pa.RecordBatch.from_pylist(rows, _SCHEMA)]))
                rows = []
                saved = time.monotonic()
            if done % 100 == 1 or done == len(new):
                self._progress.count(done, len(new), topic.partition("-")[0])

        if len(shards) > _MOST_SHARDS:
            self._save(folder, self._batches(shards))
            for shard in shards:
                self._cache.delete(shard)
        return [found[key(item)] for item in items]

    def _batches(self, shards: list[str]) -> Iterator[pa.RecordBatch]:
        for shard in shards:
            try:
                yield from parquet.batches(self._cache, shard)
            except Missing:
                pass  # Another scan has merged it.
            except Damaged as error:
                log.warning("%s; its files will be read again", error)
                self._cache.delete(shard)

    def _save(self, folder: str, batches: Iterable[pa.RecordBatch]) -> str:
        key = f"{folder}/{uuid.uuid4().hex}.parquet"
        with parquet.written(_SCHEMA, batches) as file:
            self._cache.upload(key, file)
        return key


def _attempt(work: Callable[[T], R], item: T) -> tuple[R | Rejected, bool]:
    """The finding, and whether it holds for as long as the file is unchanged."""
    try:
        return work(item), True
    except Missing:
        return Rejected(NO_FILE), False
    except (DecoderFailed, UserError) as error:
        return Rejected(str(error)), False
    except Rejected as error:
        return Rejected(str(error)), True
