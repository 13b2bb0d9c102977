"""What a fork takes over from its parent's settings, and which of them it cannot change."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from vft.runs.run_record import Run
from vft.spec.defaults import DataDefaults, RunDefaults
from vft.spec.differences import changes
from vft.spec.resolved import ResolvedSpec, overlay
from vft.spec.resolved_data import DataSet

_OF_THE_WEIGHTS = ("train.mode", "train.modules", "train.lora.rank", "train.lora.alpha", "train.lora.targets")
_OF_THE_TASK = ("model.task", "model.referenceDownscale", "model.givenFrames")
_OF_THE_MODEL = (*_OF_THE_TASK, "model.expert", "model.revision", "model.adapters")
_FIXED = (*_OF_THE_MODEL, *_OF_THE_WEIGHTS, "train.lora.initial")


def inherited_defaults(parent: Run) -> RunDefaults:
    """The parent's defaults, its cache, and its values for all that a fork cannot change."""
    spec = parent.spec
    of_the_weights: Any = {"mode": True, "modules": True, "lora": {"rank", "alpha", "targets", "initial"}}
    fixed = {
        "model": spec.model.model_dump(exclude={"source", "secret_name"}),
        "train": spec.train.model_dump(include=of_the_weights),
        "validation": {"holdoutClips": spec.validation.holdout_clips},
        "exports": {"keepLast": None},
        "storage": {"cache": spec.storage.cache},
    }
    defaults = RunDefaults.model_validate(overlay(parent.defaults.to_dict(), fixed))
    return defaults.but(data=defaults.data.but(derived_buckets=None, null_in_a_set_inherits=None))


def with_parents_buckets(
    surveyed: DataDefaults, parents: Sequence[DataSet], sets: Sequence[DataSet]
) -> DataDefaults:
    """Keeps the buckets that the parent's sets derived, since in others every clip would be encoded again.

    Footage of a length for which the parent has no bucket, such as videos after stills, gets new ones.
    """
    derived = list(surveyed.derived_buckets or ())
    for index, old in _parents_sets(parents, sets).items():
        new = sets[index]
        if new.derives_buckets and (old.resolutions, old.frames) == (new.resolutions, new.frames):
            lengths = {bucket.frames for bucket in old.buckets}
            added = [bucket for bucket in derived[index] if bucket.frames not in lengths]
            derived[index] = sorted(old.buckets + added, key=lambda bucket: bucket.frames == 1)
    return surveyed.but(derived_buckets=derived)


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
    return [phrase for path, phrase in changes(parent.spec, spec).items() if path.partition("[")[0] in fixed]
