"""Reads and writes the JSON records that runs leave in a store."""

import json
import logging
import re
from typing import Annotated, TypeVar

from pydantic import Field, ValidationError

from vft.common.errors import UserError, describe, unknown_settings
from vft.common.records import Versioned
from vft.runs import paths
from vft.store import Missing, Store

log = logging.getLogger(__name__)

V = TypeVar("V", bound=Versioned)

# No part starts with a dot, so a name from a file cannot lead out of the folder that it is joined to.
RelativePath = Annotated[str, Field(pattern=r"^[^./][^/]*(/[^./][^/]*)*$")]


class Damaged(UserError):
    """A stored file is not what was written."""


def check_version(found: object, supported: int, url: str) -> None:
    if isinstance(found, int) and found > supported:
        raise UserError(f"{url} has format version {found} and this release reads {supported}; upgrade it")


def to_json(record: Versioned) -> bytes:
    return record.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


def load(store: Store, key: str, kind: type[V]) -> V:
    try:
        data = json.loads(store.read(key))
        if isinstance(data, dict):
            supported = kind.model_fields["format_version"].default
            check_version(data.get("formatVersion"), supported, store.url(key))
        return kind.model_validate(data)
    except ValueError as error:
        if isinstance(error, ValidationError) and (newer := unknown_settings(error)):
            raise UserError(
                f"{store.url(key)} is from a newer release, since this one does not know {newer}; upgrade it"
            ) from error
        reason = describe(error) if isinstance(error, ValidationError) else error
        raise Damaged(f"{store.url(key)} is damaged or not ours: {reason}") from error


def find(store: Store, key: str, kind: type[V]) -> V | None:
    try:
        return load(store, key, kind)
    except Missing:
        return None


def find_intact(store: Store, key: str, kind: type[V]) -> V | None:
    """Like `find`, but a damaged file counts as absent. For files that a run can do without."""
    try:
        return find(store, key, kind)
    except Damaged as error:
        log.warning("Warning: %s", error)
        return None


def load_all(store: Store, folder: str, kind: type[V]) -> list[V]:
    """Every intact record in a folder, from the oldest."""
    entries = sorted(store.list(folder), key=lambda entry: entry.modified)
    found = (find_intact(store, entry.key, kind) for entry in entries if entry.key.endswith(".json"))
    return [record for record in found if record]


def committed(store: Store, folder: str) -> list[int]:
    """The steps whose checkpoint, export or samples have a manifest, in order."""
    name = re.compile(rf"{folder}/step-(\d{{8}})/{re.escape(paths.MANIFEST)}")
    return sorted(int(match[1]) for entry in store.list(folder) if (match := name.fullmatch(entry.key)))
