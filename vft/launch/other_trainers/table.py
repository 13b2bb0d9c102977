"""Another trainer's settings, with an account of which of them have been carried over.

No message here quotes a value, since such files hold tokens and keys.
"""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, FiniteFloat, TypeAdapter, ValidationError

from vft.common.errors import UserError, explaining_os_errors
from vft.common.text import NotTextError, text_of
from vft.spec.yaml_file import MAX_BYTES, all_documents

Value = TypeVar("Value")

Size = Annotated[int, Field(ge=1, le=99_999_999)]
COUNT = TypeAdapter[int](Size)
COUNTS = TypeAdapter[list[int]](Annotated[list[Size], Field(min_length=1)])
INTEGER = TypeAdapter(int)
NUMBER = TypeAdapter[float](FiniteFloat)
PAIR = TypeAdapter[tuple[float, float]](tuple[FiniteFloat, FiniteFloat])
SWITCH = TypeAdapter(bool)
TEXT = TypeAdapter(str, config=ConfigDict(coerce_numbers_to_str=True))
TEXTS = TypeAdapter(list[str], config=ConfigDict(coerce_numbers_to_str=True))

_NO_COUNTERPART = "the job has no such setting, or leaves it at its default"
_VARIABLE = re.compile(r"\$\{([^}]+)\}")
_ELSEWHERE = re.compile(r"[A-Za-z]:[\\/]|\\\\|s3://")
"""The start of a path of Windows, or of a URL."""


class Table:
    """A mapping in a file. A setting counts as carried over once it is read, unless it is then left out."""

    def __init__(self, values: Mapping[Any, Any], file: Path, name: str = "") -> None:
        self.file = file
        self.name = name
        self.defaults: Table | None = None
        """The table from which this one inherits what it does not set."""
        self._values = {str(key): value for key, value in values.items() if value is not None}
        self._read: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._children: dict[str, list[Table]] = {}

    def has(self, key: str) -> bool:
        return key in self._owner(key)._values

    def is_list(self, key: str) -> bool:
        return isinstance(self._owner(key)._values.get(key), list)

    def name_of(self, key: str) -> str:
        """What messages call a setting. An inherited one is named where it is written."""
        return ".".join(filter(None, [self._owner(key).name, key]))

    def get(self, key: str, kind: TypeAdapter[Value]) -> Value | None:
        if self.defaults:
            self.defaults._read.add(key)  # A default that each table overrides is not lost.
        self._read.add(key)
        if (value := self._owner(key)._values.get(key)) is None:
            return None
        try:
            return kind.validate_python(value)
        except ValidationError as error:
            raise self.error(key, f"cannot be used: {error.errors()[0]['msg']}") from None

    def path(self, key: str) -> str | None:
        written = self.get(key, TEXT)
        return self.located(key, written) if written else None

    def located(self, key: str, written: str) -> str:
        """A path of that setting, made absolute.

        These trainers start a relative path at the folder from which they are run. That is taken to be the
        current one, or else the nearest one above the file in which the path exists.
        """
        if unset := [name for name in _VARIABLE.findall(written) if name not in os.environ]:
            raise self.error(key, f"needs the environment variable {unset[0]}, which is not set")
        path = _VARIABLE.sub(lambda found: os.environ[found[1]], written)
        if _ELSEWHERE.match(path):
            return path
        if "://" in path or "\0" in path:
            raise self.error(key, "must be a path")
        starts = Path.cwd(), *self.file.absolute().parents
        try:
            places = [os.path.normpath(start / Path(path).expanduser()) for start in starts]
        except RuntimeError:
            raise self.error(key, "starts at the home of a user who is unknown on this machine") from None
        return next(filter(os.path.exists, places), places[0])

    def table(self, key: str) -> "Table":
        """The table under that key, which is empty if there is none."""
        if key not in self._children:
            if not isinstance(values := self._values.get(key, {}), dict):
                raise self.error(key, "must be a table of settings")
            self._children[key] = [Table(values, self.file, self.name_of(key))]
        return self._children[key][0]

    def tables(self, key: str) -> list["Table"]:
        if key not in self._children:
            items = self._values.get(key, [])
            if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
                raise self.error(key, "must be a list of tables of settings")
            self._children[key] = [
                Table(item, self.file, f"{self.name_of(key)}[{index}]") for index, item in enumerate(items)
            ]
        return self._children[key]

    def leave_out(self, reason: str, *keys: str) -> None:
        """Gives the reason for which these settings, where the file has them, are not carried over."""
        for key in keys:
            self._owner(key)._reasons[key] = reason

    def leave_out_the_rest(self, reason: str) -> None:
        self.leave_out(reason, *self._values.keys() - self._read - self._reasons.keys())

    def leave_out_all(self, reason: str) -> None:
        self.leave_out(reason, *self._values)

    def left_out(self) -> Iterator[tuple[str, str]]:
        """The name of each setting that is not carried over, with the reason, in the file's order."""
        for key, value in self._values.items():
            if key in self._reasons:
                yield self.name_of(key), self._reasons[key]
            elif key in self._children or (isinstance(value, dict) and key not in self._read):
                for child in self._children[key] if key in self._children else [self.table(key)]:
                    yield from child.left_out()
            elif key not in self._read:
                yield self.name_of(key), _NO_COUNTERPART

    def error(self, key: str, problem: str) -> UserError:
        return UserError(f"{self.file}: {self.name_of(key)} {problem}")

    def _owner(self, key: str) -> "Table":
        inherits = key not in self._values and self.defaults is not None and self.defaults.has(key)
        return self.defaults if self.defaults and inherits else self


def read_table(file: Path) -> Table:
    """Reads TOML, or else YAML, of which JSON is a part."""
    if file.suffix.lower() != ".toml":
        documents = [document for document in all_documents(file) if document is not None]
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise UserError(f"{file} must hold one mapping of settings; the name of a TOML must end in .toml")
        return Table(documents[0], file)
    with explaining_os_errors(f"cannot read {file}"):
        if file.stat().st_size > MAX_BYTES:
            raise UserError(f"{file} is larger than 1 MiB, so it is not a file of settings")
        content = file.read_bytes()
    try:
        return Table(tomllib.loads(text_of(content)), file)
    except NotTextError as error:
        raise UserError(f"{file} {error}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not TOML: {error}") from error
