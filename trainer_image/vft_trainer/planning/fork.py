"""What a fork takes over from its parent's settings, and which of them it cannot change."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from vft.runs.run_record import Run
from vft.spec.differences import changes
from vft.spec.resolved import ResolvedSpec, overlay
from vft.spec.resolved_data import DERIVED_BUCKETS, NULL_INHERITS, DataSet

_OF_THE_WEIGHTS = ("train.mode", "train.modules", "train.lora.rank", "train.lora.alpha", "train.lora.targets")
_FIXED = ("model.task", "model.expert", "model.revision", *_OF_THE_WEIGHTS, "train.lora.initial")


def inherited_defaults(parent: Run) -> dict[str, Any]:
    """The parent's defaults, its cache, and its values for all that a fork cannot change."""
    spec = parent.spec
    train = spec.train
    defaults = overlay(
        parent.defaults,
        {
            "model": spec.model.model_dump(include={"revision", "task", "expert", "denoiser"}),
            "train": train.model_dump(
                include={"mode": True, "modules": True, "lora": {"rank", "alpha", "targets", "initial"}}
            ),
            "validation": {"holdoutClips": spec.validation.holdout_clips},
            "storage": {"cache": spec.storage.cache},
        },
    )
    return defaults | {
        "data": {
            key: each for key, each in defaults["data"].items() if key not in {DERIVED_BUCKETS, NULL_INHERITS}
        }
    }


def with_parents_buckets(surveyed: dict[str, Any], parent: Run, spec: ResolvedSpec) -> dict[str, Any]:
    """Keeps the buckets that the parent derived, since in others every clip would be encoded again.

    Footage of a length for which the parent has no bucket, such as videos after stills, gets new ones.
    """
    derived = list(surveyed.get(DERIVED_BUCKETS, []))
    sets = spec.data.all_sets
    for index, old in _parents_sets(parent.spec.data.all_sets, sets).items():
        if sets[index].derives_buckets and (old.resolutions, old.frames) == (
            sets[index].resolutions,
            sets[index].frames,
        ):
            lengths = {bucket.frames for bucket in old.buckets}
            buckets = [bucket.to_dict() for bucket in old.buckets]
            buckets += [bucket for bucket in derived[index] if bucket["frames"] not in lengths]
            derived[index] = sorted(buckets, key=lambda bucket: bucket["frames"] == 1)
    return surveyed | {DERIVED_BUCKETS: derived}


def _parents_sets(parents: Sequence[DataSet], sets: Sequence[DataSet]) -> dict[int, DataSet]:
    """The parent's set for each of the fork's: that of the same name or source, or else the next left."""
    left = list(parents)
    found: dict[int, DataSet] = {}
    for key in (attrgetter("name"), lambda data: data.source.rstrip("/"), lambda data: None):
        for index, data in enumerate(sets):
            if index not in found and (same := [old for old in left if key(old) == key(data)]):
                found[index] = same[0]
                left.remove(same[0])
    return found


def forbidden_changes(parent: Run, spec: ResolvedSpec) -> list[str]:
    """A model that is not from the Hub may have moved. Its files tell whether it is the same."""
    fixed = {*_FIXED, "validation.holdoutClips", *(["model.source"] if parent.model.commit else [])}
    return [phrase for path, phrase in changes(parent.spec, spec).items() if path in fixed]
