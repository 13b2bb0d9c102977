"""The spec's `data` with every default filled in, in which each set stands on its own."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from vft.spec import data
from vft.spec.data import Bucket
from vft.spec.defaults import DataDefaults
from vft.spec.values import Precision

_INHERITED = [field.alias or name for name, field in data.SetSettings.model_fields.items()]
_SHAPES = {"buckets", "resolutions", "frames"}


class DataSet(data.DataSet):
    rules = ()

    name: str
    """Empty for the one set of a spec that has `data.source`."""
    buckets: list[Bucket]

    @property
    def derives_buckets(self) -> bool:
        return bool(self.resolutions or self.frames)

    def place(self, path: str) -> str:
        """What messages call a file of this set."""
        return f"{self.name}: {path}" if self.name else path


class Data(data.Data):
    rules = ()

    sets: list[DataSet] | None = None  # type: ignore[assignment]
    buckets: list[Bucket]
    """The buckets of all sets."""
    fps: float
    text_tokens: int
    vae_precision: Precision
    references: int = 0
    """The most reference pictures that an example had at the first scan. Memory is planned for so many."""

    @property
    def all_sets(self) -> list[DataSet]:
        """The sets, or the one that `source` stands for."""
        if self.sets:
            return self.sets
        settings = {name: getattr(self, name) for name in data.SetSettings.model_fields}
        return [DataSet.model_construct(**settings, source=self.sources[0], name="")]


def with_sets_filled(settings: Mapping[str, Any], defaults: DataDefaults) -> dict[str, Any]:
    """Gives each set its name, its buckets and what it inherits."""
    null_means_none = not defaults.null_in_a_set_inherits
    written = settings.get("sets") or ()
    sets = [_without_empty_values(_inheriting(own, settings, null_means_none)) for own in written]
    filled = _without_empty_values(settings)
    for data_set, buckets in zip(sets or [filled], defaults.derived_buckets or (), strict=False):
        data_set["buckets"] = [bucket.to_dict() for bucket in buckets] or data_set["buckets"]
    if not sets:
        return filled
    names = [data_set.get("name") or _name_from(data_set["source"]) for data_set in sets]
    for index, (data_set, name) in enumerate(zip(sets, names, strict=True)):
        data_set["name"] = name if names.count(name) == 1 else f"{name}-{index}"
    distinct = {Bucket(**bucket): bucket for data_set in sets for bucket in data_set["buckets"]}
    # Samples have the first one's size, and should be videos if anything is.
    videos_first = sorted(distinct.values(), key=lambda bucket: bucket["frames"] == 1)
    return filled | {"sets": sets, "buckets": videos_first}


def _without_empty_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves one spelling of "none", so that choosing another does not make it another run."""
    return {key: value for key, value in settings.items() if value or key not in data.EMPTY_VALUES}


def _inheriting(own: Mapping[str, Any], outside: Mapping[str, Any], null_means_none: bool) -> dict[str, Any]:
    """A set's own choice also cancels the defaults that contradict it."""
    cancelled = {key for key, value in own.items() if value is None and null_means_none}
    if own.get("buckets"):
        cancelled |= _SHAPES
    if own.get("windowSeconds"):
        cancelled.add("windows")
    if own.get("windows") not in {None, "all"}:
        cancelled.add("windowSeconds")
    inherited = {key: outside[key] for key in _INHERITED if key in outside and key not in cancelled}
    return inherited | {key: value for key, value in own.items() if value is not None}


def _name_from(source: str) -> str:
    folder, name = posixpath.split(source.rstrip("/"))
    stem = posixpath.splitext(name)[0]
    if stem.lower() in {"metadata", "captions", "dataset", "videos"} and stem != name:
        stem = posixpath.basename(folder) or stem
    return re.sub(r"[^\w.-]+", "-", stem)[:40].strip("-") or "set"
