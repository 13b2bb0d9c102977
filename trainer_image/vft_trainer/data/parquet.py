"""Our own Parquet files, which carry a format version and checksums."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from vft.runfiles import Damaged, check_version
from vft.store import Store

ROWS_AT_ONCE = 5000
_FORMAT_VERSION = 1


def to_bytes(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> bytes:
    sink, versioned = pa.BufferOutputStream(), schema.with_metadata({"formatVersion": str(_FORMAT_VERSION)})
    with pq.ParquetWriter(sink, versioned, compression="zstd", write_page_checksum=True) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return bytes(sink.getvalue())


def batches(store: Store, key: str) -> Iterator[pa.RecordBatch]:
    content = store.read(key)
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        check_version(int(file.metadata.metadata[b"formatVersion"]), _FORMAT_VERSION, store.url(key))
        yield from file.iter_batches(ROWS_AT_ONCE, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise Damaged(f"{store.url(key)} is damaged: {error}") from error
