"""From a sweep's spec to its trials: their names, their parameters and their specs."""

import functools
import hashlib
import json
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from vft.common.errors import UserError, describe
from vft.protocol import names
from vft.protocol.crd import Schema, structural_schema
from vft.spec import Spec
from vft.spec.overrides import keys_of, with_value
from vft.spec.sweep import MOST_TRIALS, Parameter, SweepSpec

_OF_THE_SWEEP = {"storage", "suspend", "pauseAtStep", "deadlineSeconds"}
_MEASURED = {
    "model": ("source", "revision", "task", "expert"),
    "train": ("from", "maskFloor", "guidedTarget", "preference", "distillation"),
    "validation": ("holdoutClips",),
}
"""Beside `data`, the fields that decide which clips are held out, or what their loss means."""
_UNMEASURED_DATA = {
    *("repeats", "lossWeight", "mirror", "captionDropout", "name"),
    *("maxRejectedPercent", "maxMissingPercent", "decodeTimeoutSeconds"),
}
_MOST_REPEATS_IN_A_ROW = 10_000
"""After so many draws of combinations that it already has, a sweep has them all."""


@dataclass(frozen=True)
class PlannedTrial:
    name: str
    parameters: dict[str, Any]
    spec: dict[str, Any]
    """A valid spec, as its author would have written it."""
    steps: int | None
    """The length of the run, unless that is given in epochs."""


@dataclass(frozen=True)
class Sweep:
    name: str
    spec: SweepSpec
    trials: tuple[PlannedTrial, ...]

    @classmethod
    def of(cls, name: str, spec: SweepSpec, *, started: int = 0) -> "Sweep":
        """Raises if a trial is invalid or could not be ranked. Those that have `started` stay in any case.

        A trial depends only on its number, so a higher `maxTrials` leaves the earlier ones as they are.
        """
        count = max(spec.max_trials or _grid_size(spec.parameters), started)
        combinations = zip(range(1, count + 1), _combinations(spec), strict=False)
        sweep = cls(name, spec, tuple(_planned(name, spec, *numbered) for numbered in combinations))
        _refuse_twins(sweep.trials)
        if spec.halving and not any(sweep.rung_step(index, 0) for index in range(len(sweep.trials))):
            raise UserError(f"halving.firstStep is {spec.halving.first_step}, and every trial ends by then")
        if spec.halving and spec.halving.first_step <= sweep.first_step:
            raise UserError(f"halving.firstStep must be above {sweep.first_step}, at which the trials fork")
        return sweep

    @property
    def first_step(self) -> int:
        """The step after which every trial begins."""
        parent = self.spec.template.train.parent
        return (parent.step or 0) if parent else 0

    @functools.cached_property
    def definition(self) -> str:
        """A digest of all that decides the trials' weights and their ranking. The rest may be edited."""
        written, template = self.spec.as_written(), self.spec.template.as_written()
        train = _without(template["train"], {"zero", "recompute", "compile", "microBatchSize"})
        if "globalBatchSize" not in train:  # It then follows from the size of the gang.
            sizes = {"pool", "nodes", "gpus_per_node", "context_parallel"}
            train["gang"] = self.spec.template.compute.model_dump(include=sizes, exclude_none=True)
            train["microBatchSize"] = self.spec.template.train.micro_batch_size
        model = _without(template["model"], {"secretName"})
        search = [written["parameters"], self.spec.seed, written.get("halving")]
        return digest([*search, model, template["data"], train, template["validation"]])

    def rung_step(self, index: int, rung: int) -> int | None:
        """The step at which a trial pauses for this rung. None if its run ends first."""
        if not (halving := self.spec.halving):
            return None
        step: int = halving.first_step * halving.factor**rung
        return step if step < (self.trials[index].steps or math.inf) else None


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def in_words(parameters: Mapping[str, Any]) -> str:
    """The parameters as `--set` would take them."""
    return " ".join(
        f"{path}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for path, value in parameters.items()
    )


def _refuse_twins(trials: Sequence[PlannedTrial]) -> None:
    """A parameter may set a field within another's section, and so undo what that one differs in."""
    known: dict[str, PlannedTrial] = {}
    for trial in trials:
        if (twin := known.setdefault(digest(_without(trial.spec, {"storage"})), trial)) is not trial:
            raise UserError(
                f"parameters: {in_words(twin.parameters)} and {in_words(trial.parameters)} give the same run"
            )


def _grid_size(parameters: Mapping[str, Parameter]) -> int:
    size = math.prod(len(parameter.values or ()) for parameter in parameters.values())
    if size > MOST_TRIALS:
        raise UserError(f"the parameters have {size:,} combinations; set maxTrials to at most {MOST_TRIALS}")
    return size


def _combinations(spec: SweepSpec) -> Iterator[dict[str, Any]]:
    """Each combination once, in a seeded order, so that any first few are spread over all parameters."""
    generator = random.Random(spec.seed)  # Python keeps the stream of random() the same in all its versions.
    paths = sorted(spec.parameters)  # As the API server gives them, and a section before its fields.
    seen = set()
    repeats = 0
    while repeats < _MOST_REPEATS_IN_A_ROW:
        drawn = {path: _drawn(path, spec.parameters[path], generator.random()) for path in paths}
        repeats += 1
        if (key := digest(drawn)) not in seen:
            seen.add(key)
            repeats = 0
            yield drawn


def _drawn(path: str, parameter: Parameter, quantile: float) -> Any:
    if parameter.values:
        return parameter.values[int(quantile * len(parameter.values))]
    assert parameter.min is not None
    assert parameter.max is not None

    def between(low: float, high: float) -> float:
        if parameter.scale == "log":
            return math.exp((1 - quantile) * math.log(low) + quantile * math.log(high))
        return (1 - quantile) * low + quantile * high

    if not _takes_whole_numbers(path):
        rounded = float(f"{between(parameter.min, parameter.max):.3g}")
        return min(max(rounded, parameter.min), parameter.max)
    least, most = math.ceil(parameter.min), math.floor(parameter.max)
    if least > most:
        raise UserError(f"parameters: {path} takes whole numbers, and its range has none")
    return min(max(math.floor(between(least, most + 1)), least), most)


@functools.lru_cache(maxsize=256)
def _takes_whole_numbers(path: str) -> bool:
    field: Schema = structural_schema(Spec)
    for key in _keys(path):
        field = field.get("items", {}) if isinstance(key, int) else field.get("properties", {}).get(key, {})
    return field.get("type") == "integer"


def _keys(path: str) -> list[Any]:
    try:
        keys = keys_of(path)
    except UserError as error:
        raise UserError(f"parameters: {path}: {error}") from error
    if keys[0] in _OF_THE_SWEEP:
        raise UserError(f"parameters: {path} cannot differ between trials, since the sweep sets it")
    return keys


def _planned(sweep: str, spec: SweepSpec, number: int, parameters: dict[str, Any]) -> PlannedTrial:
    name = names.trial_name(sweep, number)
    document = {"spec": spec.template.as_written()}
    document["spec"]["storage"]["output"] = f"{spec.template.storage.output.rstrip('/')}/{name}"
    paths = {path: _keys(path) for path in parameters}
    try:
        for path, value in parameters.items():
            document = with_value(document, ["spec", *paths[path]], value)
        trial = Spec.model_validate(document["spec"])
    except (UserError, ValidationError) as error:
        reason = describe(error, whole="") if isinstance(error, ValidationError) else error
        raise UserError(f"parameters: no trial can have {in_words(parameters)}: {reason}") from error
    shared = _measured(spec.template)
    if changed := [path for path, value in _measured(trial).items() if value != shared[path]]:
        raise UserError(
            f"parameters: {changed[0]} changes what the held-out loss measures, so trials that differ in it"
            " could not be ranked; set it in the template, with a sweep for each value"
        )
    return PlannedTrial(name, parameters, trial.as_written(), trial.train.steps)


def _measured(spec: Spec) -> dict[str, Any]:
    """The settings that decide what the held-out loss measures, by path."""
    settings = spec.model_dump(mode="json", include={*_MEASURED, "data"})
    data = _without(settings["data"], _UNMEASURED_DATA)
    # What a set leaves unwritten it inherits, so a default that it writes out is a change.
    data["sets"] = [_without(data_set.as_written(), _UNMEASURED_DATA) for data_set in spec.data.sets or ()]
    return {f"data.{field}": value for field, value in data.items()} | {
        f"{section}.{field}": settings[section][field]
        for section, fields in _MEASURED.items()
        for field in fields
    }


def _without(fields: Mapping[str, Any], unwanted: set[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in unwanted}
