"""Reads a caller's arguments: paths with `~`, steps, and the values of other libraries."""

import math
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from vft.common.errors import UserError
from vft.spec.section import Section


def local_path(path: Path | str) -> Path:
    """A file or folder on this machine. A leading `~` is the home folder, as in a job file."""
    if str(path).startswith("s3:/"):
        raise UserError(f"{path} is in S3, and a file or folder on this machine is needed here")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on a name such as ~draft.csv)


def location_text(location: Path | str) -> str:
    """A resource's name, a URL or a path, as the command takes it. A `Path` never becomes a name."""
    if isinstance(location, str) and not location.startswith("~"):
        return location
    return str(local_path(_path_text(location)).absolute())


def plain(value: object, name: str) -> Any:
    """The value in the types that a job file has. An error calls it `name`."""
    match value:
        case float() if not math.isfinite(value):  # As text, a table's empty cell would become a prompt.
            raise UserError(f"{name} is {value}, which no setting can be")
        case None | str() | int() | float():
            return value
        case PurePath():
            return _path_text(value)
        case Section():
            return value.as_written()
        case Mapping():
            return {str(key): plain(item, f"{name}.{key}") for key, item in value.items()}
        case Sequence() if not isinstance(value, bytes | bytearray):
            return [plain(item, f"{name}[{index}]") for index, item in enumerate(value)]
    if not hasattr(value, "tolist"):  # The numbers and arrays of numpy, pandas and torch have it.
        raise UserError(
            f"{name} is of type {type(value).__name__}; give text, a number, a path, a list or a dictionary"
        )
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return plain(float(str(value)), name)  # A float32 of 1e-4 would otherwise become 9.99999974e-05.
    return plain(value.tolist(), name)


def step_number(step: object, *, choices: str = "a whole number") -> int:
    """A step, from an integer of any library or from its digits. `choices` says what the caller takes."""
    if not str(step).isdecimal():
        raise UserError(f"the step is {step!r}, and must be {choices}")
    return int(str(step))


def _path_text(path: PurePath | str) -> str:
    if str(path).startswith("s3:/"):
        raise UserError(f"{path} is a Path, which drops a slash of s3://; give the URL as text")
    return str(path)
