"""Our own Parquet files, which carry a format version and checksums. None is ever whole in memory."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from vft.runs.record_files import Damaged, check_version
from vft.store import Store

ROWS_AT_ONCE = 2000
_PIECE_BYTES = 4 << 20
_WRITING = {
    "compression": "zstd",
    "write_page_checksum": True,
    "use_dictionary": False,
    "write_statistics": False,
}


@contextlib.contextmanager
def written(schema: pa.Schema, batches: Iterable[pa.RecordBatch], *, version: int = 1) -> Iterator[Path]:
    versioned = schema.with_metadata({"formatVersion": str(version)})
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        with pq.ParquetWriter(file.name, versioned, **_WRITING) as writer:
            for batch in batches:
                writer.write_batch(batch)
                pa.default_memory_pool().release_unused()
        yield Path(file.name)


def batches(store: Store, key: str, *, newest_version: int = 1) -> Iterator[pa.RecordBatch]:
    with tempfile.NamedTemporaryFile(suffix=".parquet") as copy:
        with store.open(store.stat(key)) as source:
            shutil.copyfileobj(source, copy, _PIECE_BYTES)
        copy.flush()
        try:
            with pq.ParquetFile(copy.name, page_checksum_verification=True, pre_buffer=False) as file:
                check_version(
                    int((file.metadata.metadata or {})[b"formatVersion"]), newest_version, store.url(key)
                )
                yield from file.iter_batches(ROWS_AT_ONCE, use_threads=False)
        except (pa.ArrowException, OSError, KeyError) as error:
            raise Damaged(f"{store.url(key)} is damaged: {error}") from error
    pa.default_memory_pool().release_unused()
