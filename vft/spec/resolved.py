"""A spec with every default filled in, as `run.json` keeps it."""

import functools
import json
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from vft.common.errors import UserError, describe
from vft.common.formatting import counted
from vft.spec import model, train
from vft.spec.defaults import RunDefaults
from vft.spec.resolved_data import Data, with_sets_filled
from vft.spec.section import BrokenRuleError

MINIMAL_SPEC = {
    "model": {"source": "-"},
    "data": {"source": "-"},
    "train": {"steps": 1},
    "storage": {"output": "-"},
}
"""Only what is required, and that meaningless."""
_ITEM_NOUNS = {"data.sets": "set", "model.adapters": "adapter"}
"""The lists of the identity that are compared item by item."""


class Lora(train.Lora):
    alpha: float
    targets: list[str]


class Zero(train.Zero):
    stage: int


class Train(train.Train):
    rules = tuple(rule for rule in train.Train.rules if not rule.is_about_written_fields)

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


def with_plain_defaults(particular: Mapping[str, Any]) -> RunDefaults:
    """Adds the defaults that depend neither on the model nor on other fields."""
    plain = model.Spec.model_validate(MINIMAL_SPEC).to_dict()
    del plain["model"]["source"], plain["data"]["source"], plain["storage"]["output"], plain["train"]["steps"]
    return RunDefaults.model_validate(overlay(plain, particular))


def resolve(spec: model.Spec, defaults: RunDefaults) -> ResolvedSpec:
    """Lays the user's spec over the run's defaults."""
    below = defaults.but(data=defaults.data.but(derived_buckets=None, null_in_a_set_inherits=None))
    settings = overlay(below.to_dict(), spec.as_written())
    settings.pop("pauseAtStep", None)  # It is an order to one attempt, and says nothing about the run.
    try:
        return ResolvedSpec.model_validate(
            settings | {"data": with_sets_filled(settings["data"], defaults.data)}
        )
    except ValidationError as error:
        causes = (problem.get("ctx", {}).get("error") for problem in error.errors())
        hint = "other settings are in run.json"
        if any(isinstance(cause, BrokenRuleError) and cause.rule.involves_the_batch for cause in causes):
            hint = f"global batch is {spec.train.global_batch_size or defaults.train.global_batch_size}"
        raise UserError(f"{describe(error, whole='')}; this run's {hint}") from error


def with_gpus(spec: model.Spec, gpus_per_node: int) -> model.Spec:
    """Fills in the one default that only the launcher knows."""
    try:
        return model.Spec.model_validate(
            overlay(spec.as_written(), {"compute": {"gpusPerNode": gpus_per_node}})
        )
    except ValidationError as error:
        raise UserError(f"{describe(error, whole='')}, which is {gpus_per_node} here") from error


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
    if name in _ITEM_NOUNS and old and new:
        if len(old) != len(new):
            yield f"{name} had {counted(len(old), _ITEM_NOUNS[name])} and has now {len(new)}"
            return
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            for key in before:
                yield from _differences(f"{name}[{index}].{key}", before[key], after[key])
        return
    was, now = (json.dumps(value.rstrip("/") if isinstance(value, str) else value) for value in (old, new))
    if was != now:
        yield f"{name} was {was} and is now {now}"
