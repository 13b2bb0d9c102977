"""The job that `vft init` can write before it has looked at the model or at any clip."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from vft.common.errors import UserError, describe
from vft.launch import other_trainers
from vft.launch.draft import Draft, Origin
from vft.protocol import names
from vft.spec import Spec
from vft.store import absolute

_STARTING_VALUES = {
    "train.lora.rank": 32,
    "train.steps": 2000,
    "data.maxRejectedPercent": 5,
    "compute.nodes": 1,
    "checkpoints.everyMinutes": 30,
    "checkpoints.keepBest": 1,
}
"""docs/starting-values.md gives the sources of the rank and the steps."""
_MAY_BE_SHARED = {"layout", "fallbackCaption", "windows", "mirror"}


def first_draft(
    *,
    name: str,
    model: str,
    data: str | None = None,
    config: Path | None = None,
    output: str | None = None,
    endpoint: str | None = None,
    trigger: str | None = None,
    task: str | None = None,
) -> Draft:
    """A job for a dataset, or for another trainer's `config`.

    Paths become absolute: pods need that, and the job file may lie elsewhere.
    """
    if not re.fullmatch(names.NAME_PATTERN, name):
        raise UserError(f"--name {names.NAME_RULE}")
    if data and data.lower().endswith((".toml", ".yaml", ".yml")):
        raise UserError(f"{data} holds settings, and no clips; give another trainer's file as --from {data}")
    origin, notes = None, []
    if config and not data:
        conversion = other_trainers.convert(config, trigger)
        if not conversion.sets:
            raise UserError(f"{config} names no dataset to train on")
        left_out = {name: reason for table in conversion.tables for name, reason in table.left_out()}
        origin = Origin(conversion.trainer, config.name, conversion.reads_subfolders, left_out)
        settings, notes = conversion.settings | _data_settings(conversion.sets), conversion.notes
        data = conversion.sets[0]["source"]
    elif data and not config:
        settings = {"data.source": absolute(data)}
    else:
        raise UserError("give either a dataset, or another trainer's file with --from")
    in_s3 = f"s3://{data.split('/')[2]}/" if data.startswith("s3://") else ""
    is_folder = "://" not in model and Path(model).expanduser().exists()
    places = {
        "model.source": absolute(model) if is_folder else model,
        "storage.output": absolute(output or f"{in_s3}runs/{name}"),
    }
    uses_s3 = in_s3 or any(place.startswith("s3://") for place in places.values())
    given = {
        "storage.secretName": "s3-credentials" if uses_s3 else None,
        "storage.endpoint": endpoint,
        "data.triggerWord": trigger,
        "model.task": task,
    }
    has_own_length = bool(settings.keys() & {"train.steps", "train.epochs"})
    settings |= places | {path: value for path, value in given.items() if value}
    try:
        spec = Spec.model_validate(_nested(_starting_values(settings) | settings))
    except ValidationError as error:
        subject = f"the job that {config} describes" if config else "the job"
        raise UserError(f"{subject} would not be valid: {describe(error, root='spec')}") from error
    return Draft(spec, has_own_length, origin, tuple(notes))


def _starting_values(settings: dict[str, Any]) -> dict[str, Any]:
    """The starting values that do not contradict these settings."""
    values = dict(_STARTING_VALUES)
    if "train.epochs" in settings:
        del values["train.steps"]
    if settings.get("train.mode") == "full":
        del values["train.lora.rank"]
    if "validation.everyEpochs" not in settings:
        values["validation.everySteps"] = 250
    return values


def _data_settings(sets: list[dict[str, Any]]) -> dict[str, Any]:
    """Lists the sets, and writes what they all share only once."""
    shared = {
        key: value
        for key, value in sets[0].items()
        if key in _MAY_BE_SHARED and all(data_set.get(key) == value for data_set in sets)
    }
    own = [{key: value for key, value in data_set.items() if key not in shared} for data_set in sets]
    return {f"data.{key}": value for key, value in shared.items()} | {"data.sets": own}


def _nested(settings: dict[str, Any]) -> dict[str, Any]:
    spec: dict[str, Any] = {}
    for path, value in settings.items():
        *sections, key = path.split(".")
        section = spec
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = value
    return spec
