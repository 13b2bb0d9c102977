"""What a fork takes over from its parent's settings, and which of them it cannot change."""

from typing import Any

from vft.runfiles import Run
from vft.spec.differences import changes
from vft.spec.resolved import ResolvedSpec, overlay
from vft.spec.resolved_data import DERIVED_BUCKETS, NULL_MEANS_NONE

_OF_THE_WEIGHTS = ("train.mode", "train.modules", "train.lora.rank", "train.lora.alpha", "train.lora.targets")
_FIXED = ("model.task", "model.expert", "model.revision", *_OF_THE_WEIGHTS, "train.lora.initial")


def inherited_defaults(parent: Run) -> dict[str, Any]:
    """The parent's defaults, its cache, and its values for all that a fork cannot change."""
    spec = parent.spec
    train = spec.train
    defaults = overlay(
        parent.defaults,
        {
            "data": {NULL_MEANS_NONE: True},
            "model": spec.model.model_dump(include={"revision", "task", "expert", "denoiser"}),
            "train": train.model_dump(
                include={"mode": True, "modules": True, "lora": {"rank", "alpha", "targets", "initial"}}
            ),
            "validation": {"holdoutClips": spec.validation.holdout_clips},
            "storage": {"cache": spec.storage.cache},
        },
    )
    return defaults | {
        "data": {key: each for key, each in defaults["data"].items() if key != DERIVED_BUCKETS}
    }


def with_parents_buckets(surveyed: dict[str, Any], parent: Run, spec: ResolvedSpec) -> dict[str, Any]:
    """More footage could derive other buckets, in which every clip would be encoded again."""
    derived = list(surveyed.get(DERIVED_BUCKETS, []))
    for index, (old, new) in enumerate(zip(parent.spec.data.all_sets, spec.data.all_sets, strict=False)):
        if new.derives_buckets and (old.resolutions, old.frames) == (new.resolutions, new.frames):
            derived[index] = [bucket.to_dict() for bucket in old.buckets]
    return surveyed | {DERIVED_BUCKETS: derived}


def forbidden_changes(parent: Run, spec: ResolvedSpec) -> list[str]:
    """A model that is not from the Hub may have moved. Its files tell whether it is the same."""
    fixed = {*_FIXED, "validation.holdoutClips", *(["model.source"] if parent.model.commit else [])}
    found = [phrase for path, phrase in changes(parent.spec, spec).items() if path in fixed]
    if parent.rules.order == "byBucket" and any(each.windows == "random" for each in spec.data.all_sets):
        found.append("windows is random, and the order of release 0.1.0, which it has, cannot draw those")
    return found
