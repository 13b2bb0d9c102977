"""A run's list of samples, stored as Parquet."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from vft.runfiles import Damaged, check_version
from vft.spec import Bucket
from vft.store import Store

_FORMAT_VERSION = 1


@dataclass(frozen=True, slots=True)
class Sample:
    path: str
    identity: str
    caption: str
    frames: int
    height: int
    width: int
    latent_key: str
    text_key: str

    @property
    def bucket(self) -> Bucket:
        return Bucket(frames=self.frames, height=self.height, width=self.width)


def to_parquet(samples: Sequence[Sample]) -> bytes:
    columns = {f.name: [getattr(sample, f.name) for sample in samples] for f in dataclasses.fields(Sample)}
    table = pa.table(columns, metadata={"formatVersion": str(_FORMAT_VERSION)})
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    return bytes(sink.getvalue())


def load_samples(store: Store, key: str) -> list[Sample]:
    try:
        table = pq.ParquetFile(pa.BufferReader(store.read(key)), page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        raise Damaged(f"{store.url(key)} is damaged: {error}") from error
    check_version(int(table.schema.metadata[b"formatVersion"]), _FORMAT_VERSION, store.url(key))
    columns = (table[field.name].to_pylist() for field in dataclasses.fields(Sample))
    return [Sample(*row) for row in zip(*columns, strict=True)]
