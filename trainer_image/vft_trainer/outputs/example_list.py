"""A run's list of examples, stored as Parquet. docs/outputs.md describes its columns and versions."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import pyarrow as pa

from vft.runs import migration
from vft.runs.cache_scheme import FIRST_FRAME
from vft.runs.run_record import Run
from vft.spec import Bucket
from vft.store import Store
from vft_trainer.data import parquet
from vft_trainer.data.example import NO_CONDITIONS, Caption, Condition, Example, RejectedClip, Target
from vft_trainer.decoding.crop import Crop
from vft_trainer.decoding.media import Media

_Row = dict[str, Any]

_TEXT = pa.string()
_COUNT = pa.int64()
_MEDIA_FIELDS = {
    "key": _TEXT,
    "stamp": _TEXT,
    "size": _COUNT,
    "identity": _TEXT,
    "member": _TEXT,
    "offset": _COUNT,
    "revision": _COUNT,
}
_MEDIA = pa.struct(_MEDIA_FIELDS)
_READING_FIELDS = {
    "is_coloured": pa.bool_(),
    "is_inverted": pa.bool_(),
    "is_silent": pa.bool_(),
    "sound_revision": _COUNT,
}
"""The fields of a condition that a stored list may lack."""
_PLAIN_FIELDS = (
    *("caption", "text_key", "group", "weight", "repeats", "random_window_of", "duplicates"),
    *("held_out", "measured", "has_mirror"),
)
"""The fields of an example that are stored as they are, each in the column of its name."""
_CONDITIONS = pa.list_(
    pa.struct({"role": _TEXT, "media": _MEDIA, "key": _TEXT, "size": pa.list_(_COUNT)} | _READING_FIELDS)
)
_REJECTED_FIELDS = {"media": _MEDIA, "latent_key": _TEXT, "conditions": _CONDITIONS, "group": _TEXT}
"""The columns in which a pair's rejected clip differs from its preferred one."""
_SCHEMA = pa.schema(
    {"media": _MEDIA, "start": pa.float64(), "picture": _MEDIA, "caption": _TEXT}
    | {"frames": _COUNT, "height": _COUNT, "width": _COUNT, "latent_key": _TEXT, "text_key": _TEXT}
    | {"conditions": _CONDITIONS, "rejected": pa.struct(_REJECTED_FIELDS)}
    | {"group": _TEXT, "weight": pa.float64(), "set": _COUNT, "repeats": _COUNT, "random_window_of": _COUNT}
    | {"other_captions": pa.list_(pa.struct({"text": _TEXT, "key": _TEXT}))}
    | {"crop": pa.list_(_COUNT), "duplicates": _TEXT}
    | {"held_out": pa.bool_(), "measured": pa.bool_(), "has_mirror": pa.bool_()}
)
_VERSION = 2
"""A reader of version 1 would train without conditions and repeats, and on what is held out."""


def as_parquet(examples: Sequence[Example]) -> AbstractContextManager[Path]:
    parts = (examples[at : at + parquet.ROWS_AT_ONCE] for at in range(0, len(examples), parquet.ROWS_AT_ONCE))
    batches = (pa.RecordBatch.from_pylist(list(map(row_of, part)), _SCHEMA) for part in parts)
    return parquet.written(_SCHEMA, batches, version=_VERSION)


def load_examples(store: Store, key: str, run: Run) -> list[Example]:
    return list(stored_examples(store, key, run))


def stored_examples(store: Store, key: str, run: Run) -> Iterator[Example]:
    def rows() -> Iterator[_Row]:
        for batch in parquet.batches(store, key, newest_version=_VERSION):
            yield from batch.to_pylist()

    stored = rows()
    if (first := next(stored, None)) is None:
        return iter(())
    if "held_out" in first:
        return map(example_of, itertools.chain([first], stored))
    role = run.scheme().conditions.get(FIRST_FRAME)
    migrated = migration.example_rows(
        rows,
        holdout_clips=run.spec.validation.holdout_clips,
        has_first_frame=lambda row: role is not None and (role.is_from_target or bool(row["picture"])),
    )
    return map(example_of, migrated)


def row_of(example: Example) -> _Row:
    target = example.target
    first_frame = example.conditions.get(FIRST_FRAME)
    return {
        "media": _media_row(target.media),
        "start": target.start,
        "picture": _media_row(first_frame.media if first_frame else None),
        **dict(zip(("frames", "height", "width"), target.bucket.shape, strict=True)),
        "latent_key": target.key,
        "conditions": [
            {"role": role, "media": _media_row(condition.media), "key": condition.key, "size": condition.size}
            | {name: getattr(condition, name) for name in _READING_FIELDS}
            for role, condition in example.conditions.items()
        ],
        "rejected": example.rejected and row_of(example.clips[1]),  # The schema takes only its own columns.
        "set": example.set_index,
        "other_captions": [{"text": caption.text, "key": caption.key} for caption in example.other_captions],
        "crop": target.crop and astuple(target.crop),
        **{name: getattr(example, name) for name in _PLAIN_FIELDS},
    }


def _media_row(media: Media | None) -> _Row | None:
    return {name: getattr(media, name) for name in _MEDIA_FIELDS} if media else None


def example_of(row: _Row) -> Example:
    bucket = _bucket(row["frames"], row["height"], row["width"])
    conditions = {
        stored["role"]: Condition(
            Media(**stored["media"]) if stored["media"] else None,
            stored["key"],
            (stored["size"][0], stored["size"][1]) if stored.get("size") else None,
            **{name: stored[name] for name in _READING_FIELDS if name in stored},
        )
        for stored in row["conditions"]
    }
    crop = Crop(*row["crop"]) if row.get("crop") else None
    target = Target(Media(**row["media"]), row["start"], bucket, row["latent_key"], crop)
    other = example_of(row | row["rejected"] | {"rejected": None}) if row.get("rejected") else None
    return Example(
        target,
        conditions=conditions or NO_CONDITIONS,
        rejected=RejectedClip(other.target, other.conditions, other.group) if other else None,
        set_index=row["set"],
        other_captions=tuple(Caption(**stored) for stored in row["other_captions"]),
        **{name: row[name] for name in _PLAIN_FIELDS if name in row},
    )


@functools.cache
def _bucket(frames: int, height: int, width: int) -> Bucket:
    return Bucket(frames=frames, height=height, width=width)
