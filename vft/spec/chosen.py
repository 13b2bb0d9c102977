"""Tells the settings that a user chose from those that a scan filled in, and where runs differ in them.

`run.json` keeps the resolved spec and the defaults beneath it, so this works for the runs of any release.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vft.common.formatting import redacted
from vft.spec.data import Bucket
from vft.spec.defaults import DataDefaults, RunDefaults
from vft.spec.differences import UNSET, flattened
from vft.spec.resolved import ResolvedSpec
from vft.spec.resolved_data import Data, with_sets_filled

_NOT_PLAIN: Any = {
    "data": {"sets", "buckets", "references"},
    "storage": {"output"},
    "suspend": True,
    "pause_at_step": True,
}
"""Sets and buckets are treated apart. The scan counts `references`, and a list shows the others as a run's
name and state."""
_SECTIONS = ("model.", "data.", "train.", "validation.", "")
"""The order in which settings are shown, since a row of a list may have no room for the last."""


@dataclass(frozen=True)
class Settings:
    """One run's settings, by the paths that `--set` takes."""

    values: dict[str, str]
    """The value of every setting that is in effect, whoever chose it."""
    chosen: list[str]
    """The paths at which the spec departs from its defaults."""

    @classmethod
    def of(cls, spec: ResolvedSpec, defaults: RunDefaults) -> "Settings":
        whole = spec.model_dump(mode="json", exclude=_NOT_PLAIN, exclude_none=True)
        own = spec.model_dump(mode="json", exclude=_NOT_PLAIN, exclude_none=True, exclude_defaults=True)
        values = dict(flattened(whole, with_sections=True))
        derived = dict(flattened(_derived(spec, defaults)))
        chosen = [path for path, value in flattened(own) if derived.get(path) != value]
        footage = dict(flattened(_sets_and_buckets(spec.data, defaults.data)))
        return cls(values | footage, [*chosen, *footage])


def differing_choices(runs: Sequence[Settings]) -> dict[str, list[str]]:
    """Each setting that any run chose and that is not the same in all, with its value in each run."""
    paths = sorted(dict.fromkeys(path for run in runs for path in run.chosen), key=_place_of_its_section)
    rows = {path: [run.values.get(path, UNSET) for run in runs] for path in paths}
    return {path: list(map(redacted, row)) for path, row in rows.items() if len(set(row)) > 1}


def _place_of_its_section(path: str) -> int:
    return next(place for place, section in enumerate(_SECTIONS) if path.startswith(section))


def _derived(spec: ResolvedSpec, defaults: RunDefaults) -> dict[str, Any]:
    """The defaults that follow from the model or from other fields.

    The learning rate and the global batch are not among them, since runs that differ there must say so.
    """
    return {
        "data": defaults.data.model_dump(include={"fps", "text_tokens", "vae_precision"}),
        "train": defaults.train.model_dump(include={"zero", "timesteps"})
        | {"lora": {"alpha": spec.train.lora.rank, "targets": defaults.train.lora.targets}},
        "storage": defaults.model_dump(include={"storage"}).get("storage", {}),
    }


def _sets_and_buckets(data: Data, defaults: DataDefaults) -> dict[str, Any]:
    """The buckets that the user named, and what each set does not simply inherit."""
    named = [data_set.buckets for data_set in data.all_sets if not data_set.derives_buckets]
    is_shared = bool(named) and named.count(named[0]) == len(named) and not (data.resolutions or data.frames)
    buckets = named[0] if is_shared else defaults.buckets
    chosen: dict[str, Any] = {} if buckets == defaults.buckets else {"data.buckets": _shapes(buckets)}
    if not data.sets:
        return chosen
    bare = {
        "buckets": [bucket.to_dict() for bucket in buckets],
        "sets": [{"source": data_set.source} for data_set in data.sets],
    }
    inheriting = with_sets_filled(data.to_dict() | bare, defaults)["sets"]
    for index, (data_set, inherited) in enumerate(zip(data.sets, inheriting, strict=True)):
        own = {"source": data_set.source} | _departures(data_set.to_dict(), inherited)
        if own.pop("buckets", None) and not data_set.derives_buckets:
            own = {key: value for key, value in own.items() if key not in {"resolutions", "frames"}}
            own["buckets"] = _shapes(data_set.buckets)
        chosen[f"data.sets[{index}]"] = own
    return chosen


def _departures(settings: Mapping[str, Any], inherited: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that the set has cancelled is None."""
    return {
        key: settings.get(key) for key in {**settings, **inherited} if settings.get(key) != inherited.get(key)
    }


def _shapes(buckets: Sequence[Bucket]) -> str:
    return ",".join(map(str, buckets))
