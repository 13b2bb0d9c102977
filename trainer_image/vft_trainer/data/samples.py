"""A run's list of samples, stored as Parquet."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pydantic import TypeAdapter

from vft.spec import Bucket
from vft.store import Store
from vft_trainer.data import parquet
from vft_trainer.data.media import Media


@dataclass(frozen=True, slots=True)
class Sample:
    media: Media
    start: float
    """Seconds into the video."""
    picture: Media | None
    """What an image-to-video model is shown, if not the clip's first frame."""
    caption: str
    frames: int
    height: int
    width: int
    latent_key: str
    text_key: str

    @property
    def path(self) -> str:
        return path_at(self.media, self.start)

    @property
    def bucket(self) -> Bucket:
        return Bucket(frames=self.frames, height=self.height, width=self.width)


def path_at(media: Media, start: float) -> str:
    return f"{media.path}#t={start:.10g}" if start else media.path


_TEXT, _COUNT = pa.string(), pa.int64()
_MEDIA = pa.struct(
    {"key": _TEXT, "stamp": _TEXT, "size": _COUNT, "identity": _TEXT, "member": _TEXT, "offset": _COUNT}
)
_SCHEMA = pa.schema(
    {"media": _MEDIA, "start": pa.float64(), "picture": _MEDIA, "caption": _TEXT}
    | {"frames": _COUNT, "height": _COUNT, "width": _COUNT, "latent_key": _TEXT, "text_key": _TEXT}
)
_ROWS = TypeAdapter(Sequence[Sample])


def as_parquet(samples: Sequence[Sample]) -> AbstractContextManager[Path]:
    parts = (samples[at : at + parquet.ROWS_AT_ONCE] for at in range(0, len(samples), parquet.ROWS_AT_ONCE))
    return parquet.written(
        _SCHEMA, (pa.RecordBatch.from_pylist(_ROWS.dump_python(p), _SCHEMA) for p in parts)
    )


def load_samples(store: Store, key: str) -> list[Sample]:
    return [
        each for batch in parquet.batches(store, key) for each in _ROWS.validate_python(batch.to_pylist())
    ]
