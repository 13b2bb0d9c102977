"""`--set train.learningRate=2e-4`: changes to a job file's document, before it is validated."""

import re
import typing
from collections.abc import Iterator
from typing import Any

from vft.common.errors import UserError
from vft.common.formatting import counted
from vft.spec.model import Spec
from vft.spec.section import Section
from vft.spec.yaml_file import value_of

_PATH = re.compile(r"[\w-]+(\.[\w-]+|\[\d+\])*", re.ASCII)
_METADATA = ("name", "namespace", "labels", "annotations")


def keys_of(path: str) -> list[Any]:
    """The names and the list indices in a path such as `data.sets[0].repeats`."""
    if not _PATH.fullmatch(path):
        raise UserError("it is not a path, such as train.learningRate or data.sets[0].repeats")
    return [name or int(index) for name, index in re.findall(r"([\w-]+)|\[(\d+)\]", path)]


def with_value(document: dict[str, Any], keys: list[Any], value: Any) -> Any:
    """A copy of the document with another value at these keys. None unsets a field."""
    # Unsetting a field must not make its section, since that alone switches some things on.
    if value is None and _lacks_section(document, keys) and _is_a_field(keys):
        return document
    return _replaced(document, keys, value)


def with_override(document: dict[str, Any], override: str) -> Any:
    """A path starts in the spec, unless it starts with `metadata.`."""
    path, equals, text = override.partition("=")
    if not (equals and _PATH.fullmatch(path)):
        raise UserError(f"--set {override} must be a path and a value, such as train.learningRate=2e-4")
    keys = keys_of(path)
    if keys[0] == "metadata" and not (len(keys) > 1 and keys[1] in _METADATA):
        raise UserError(f"--set {path}: metadata has {', '.join(_METADATA)}")
    keys = keys if keys[0] in {"spec", "metadata"} else ["spec", *keys]
    try:
        return with_value(document, keys, value_of(text))
    except UserError as error:
        raise UserError(f"--set {path}: {error}") from error


def _lacks_section(node: Any, keys: list[Any]) -> bool:
    """Whether the document lacks a section on the path. A list that lacks an item is a mistake instead."""
    for depth, key in enumerate(keys[:-1], start=1):
        if isinstance(node, list) and isinstance(key, int) and key < len(node):
            node = node[key]
        elif not isinstance(node, dict):
            return False
        elif (node := node.get(key)) is None:
            return all(isinstance(name, str) for name in keys[depth:])
    return False


def _is_a_field(keys: list[Any]) -> bool:
    """Whether the spec has this path. A misspelt one is left for the validation to name."""
    sections: list[type[Section]] = [Spec]
    for name in (key for key in keys[1:] if isinstance(key, str)):
        fields = [
            field for section in sections for field in section.model_fields.values() if field.alias == name
        ]
        if not fields:
            return bool(keys[0] == "metadata")
        sections = list(_sections_in(fields[0].annotation))
    return True


def _sections_in(annotation: Any) -> Iterator[type[Section]]:
    for inner in typing.get_args(annotation):
        yield from _sections_in(inner)
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation


def _replaced(node: Any, keys: list[Any], value: Any) -> Any:
    """Copies what it changes, since an alias may have put the same node elsewhere too."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(key, int):
        items = [] if node is None else node
        if not isinstance(items, list):
            raise UserError(f"there is no list there, so it has no item {key}")
        if key > len(items):
            raise UserError(
                f"the list has {counted(len(items), 'item')}, so the index is at most {len(items)}"
            )
        return [*items[:key], _replaced([*items, None][key], rest, value), *items[key + 1 :]]
    fields = {} if node is None else node
    if not isinstance(fields, dict):
        raise UserError(
            f"{key} is under "
            + ("a list; add an index, such as [0]" if isinstance(node, list) else "a plain value")
        )
    return fields | {key: _replaced(fields.get(key), rest, value)}
