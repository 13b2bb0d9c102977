"""What earlier scans found out about a dataset's files, so that each is read only once."""

import functools
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
from pydantic import TypeAdapter

from vft.errors import UserError
from vft.prefetch import prefetched
from vft.runfiles import Damaged
from vft.store import Missing, Store
from vft_trainer.data import parquet
from vft_trainer.data.accounting import NO_FILE
from vft_trainer.data.footage import Rejected
from vft_trainer.data.isolation import DecoderFailed

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_SCHEMA = pa.schema({"key": pa.string(), "json": pa.string(), "rejection": pa.string()})
_ROWS_IN_A_SHARD, _SECONDS_BETWEEN_SHARDS, _MOST_SHARDS = 5000, 30, 8


class Memo:
    """Findings are saved in shards as they come, so a scan that is killed loses half a minute."""

    def __init__(self, cache: Store, folder: str, report: Callable[[int, int, str], None]) -> None:
        self._cache, self._folder, self._report = cache, folder, report

    def map(
        self,
        work: Callable[[T], R],
        items: Sequence[T],
        *,
        topic: str,
        key: Callable[[T], str],
        returns: type[R],
        at_once: int = 48,
    ) -> list[R | Rejected]:
        """`work` must give the same for the same `topic` and `key`. The topic starts with a plural noun."""
        folder, adapter = f"{self._folder}/{topic}", TypeAdapter(returns)
        found: dict[str, Any] = dict.fromkeys(map(key, items))
        shards = [entry.key for entry in self._cache.list(folder) if entry.key.endswith(".parquet")]
        parse = functools.lru_cache(4096)(adapter.validate_json)  # Alike findings share their memory.
        for batch in self._batches(shards):
            for name, value, rejection in zip(*batch.to_pydict().values(), strict=True):
                if name in found:
                    found[name] = Rejected(rejection) if rejection else parse(value)

        new = {name: item for item in items if found[name := key(item)] is None}
        rows, saved = [], time.monotonic()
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
                rows, saved = [], time.monotonic()
            if done % 100 == 1 or done == len(new):
                self._report(done, len(new), topic.partition("-")[0])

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
