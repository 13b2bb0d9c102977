"""`--set train.learningRate=2e-4`: changes to a job file's document, before it is validated."""

import re
from typing import Any

from vft.errors import UserError
from vft.spec.yaml_file import value_of

_PATH = re.compile(r"[\w-]+(\.[\w-]+|\[\d+\])*", re.ASCII)
_METADATA = ("name", "namespace", "labels", "annotations")


def with_override(document: dict[str, Any], override: str) -> Any:
    """A path starts in the spec, unless it starts with `metadata.`."""
    path, equals, text = override.partition("=")
    if not (equals and _PATH.fullmatch(path)):
        raise UserError(f"--set {override} must be a path and a value, such as train.learningRate=2e-4")
    keys = [name or int(index) for name, index in re.findall(r"([\w-]+)|\[(\d+)\]", path)]
    if keys[0] == "metadata" and not (keys[1:] and keys[1] in _METADATA):
        raise UserError(f"--set {path}: metadata has {', '.join(_METADATA)}")
    try:
        return _replaced(
            document, keys if keys[0] in {"spec", "metadata"} else ["spec", *keys], value_of(text)
        )
    except UserError as error:
        raise UserError(f"--set {path}: {error}") from error


def _replaced(node: Any, keys: list[Any], value: Any) -> Any:
    """Copies what it changes, since an alias may have put the same node elsewhere too."""
    if not keys:
        return value
    key, *rest = keys
    if isinstance(key, int):
        items = [] if node is None else node
        if not isinstance(items, list) or key > len(items):
            raise UserError(f"there is no list there that has or can be given an item {key}")
        return [*items[:key], _replaced([*items, None][key], rest, value), *items[key + 1 :]]
    fields = {} if node is None else node
    if not isinstance(fields, dict):
        raise UserError(
            f"{key} is under "
            + ("a list; add an index, such as [0]" if isinstance(node, list) else "a plain value")
        )
    return fields | {key: _replaced(fields.get(key), rest, value)}
