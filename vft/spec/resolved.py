"""A spec with every default filled in, as `run.json` keeps it."""

import functools
import json
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from vft.common.errors import UserError, describe
from vft.common.formatting import counted
from vft.spec import model
from vft.spec.resolved_data import Data, with_sets_filled

MINIMAL_SPEC = {
    "model": {"source": "-"},
    "data": {"source": "-"},
    "train": {"steps": 1},
    "storage": {"output": "-"},
}
"""Only what is required, and that meaningless."""


class Lora(model.Lora):
    alpha: float
    targets: list[str]


class Zero(model.Zero):
    stage: int


class Train(model.Train):
    rules = model.Train.rules[:-1]  # Every section is filled in, whatever the mode.

    lora: Lora
    zero: Zero
    learning_rate: float
    global_batch_size: int


class Compute(model.Compute):
    gpus_per_node: int

    @property
    def degree(self) -> int:
        """The ranks that share an example."""
        return self.context_parallel or 1


class Storage(model.Storage):
    cache: str


class ResolvedSpec(model.Spec):
    data: Data
    train: Train
    compute: Compute
    storage: Storage


def overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for key, value in above.items():
        merged[key] = overlay(below.get(key, {}), value) if isinstance(value, Mapping) else value
    return merged


def plain_defaults() -> dict[str, Any]:
    """The defaults that depend neither on the model nor on other fields."""
    defaults = model.Spec.model_validate(MINIMAL_SPEC).to_dict()
    del defaults["model"]["source"], defaults["data"]["source"]
    del defaults["storage"]["output"], defaults["train"]["steps"]
    return defaults


def resolve(spec: model.Spec, defaults: Mapping[str, Any]) -> ResolvedSpec:
    settings = overlay(defaults, spec.as_written())
    settings["data"] = with_sets_filled(settings["data"])
    try:
        return ResolvedSpec.model_validate(settings)
    except ValidationError as error:
        batch = settings["train"]["globalBatchSize"]
        problem = describe(error).removeprefix("the file: ")
        resolved = (
            f"global batch is {batch}" if "globalBatch" in problem else "other settings are in run.json"
        )
        raise UserError(f"{problem}; this run's {resolved}") from error


def with_gpus(spec: model.Spec, gpus_per_node: int) -> model.Spec:
    """Fills in the one default that only the launcher knows."""
    try:
        return model.Spec.model_validate(
            overlay(spec.as_written(), {"compute": {"gpusPerNode": gpus_per_node}})
        )
    except ValidationError as error:
        problem = describe(error).removeprefix("the file: ")
        raise UserError(f"{problem}, which is {gpus_per_node} here") from error


def identity_changes(before: ResolvedSpec, after: ResolvedSpec) -> list[str]:
    """What makes `after` a different run from `before`, a phrase for each field."""
    specs = [spec.model_dump(mode="json") for spec in (before, after)]
    changes: list[str] = []
    for path, _ in model.Spec.identity_fields():
        values = [functools.reduce(operator.getitem, path, spec) for spec in specs]
        # A run may be moved or copied: its output is wherever its files are found.
        if path != ("storage", "output"):
            changes += _differences(".".join(path), *values)
    return changes


def _differences(name: str, old: Any, new: Any) -> Iterator[str]:
    if name == "data.sets" and old and new:
        if len(old) != len(new):
            yield f"{name} had {counted(len(old), 'set')} and has now {len(new)}"
            return
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            for key in before:
                yield from _differences(f"{name}[{index}].{key}", before[key], after[key])
        return
    was, now = (json.dumps(each.rstrip("/") if isinstance(each, str) else each) for each in (old, new))
    if was != now:
        yield f"{name} was {was} and is now {now}"
