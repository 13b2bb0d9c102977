"""Specs as flat settings, by the paths that `--set` takes, and where they differ."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from vft.spec.section import Section

UNSET = "unset"


def differing(specs: Sequence[Section]) -> dict[str, list[str]]:
    """Each setting that is not the same in all, with its value in each."""
    settings = [dict(_flattened(spec.to_dict())) for spec in specs]
    paths = dict.fromkeys(path for flat in settings for path in flat)
    values = {path: [flat.get(path, UNSET) for flat in settings] for path in paths}
    return {path: row for path, row in values.items() if len(set(row)) > 1}


def changes(before: Section, after: Section) -> dict[str, str]:
    """A phrase for each setting that differs."""
    return {
        path: f"{path} was {old} and is now {new}" for path, (old, new) in differing([before, after]).items()
    }


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, inner in value.items():
            yield from _flattened(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for index, inner in enumerate(value):
            yield from _flattened(inner, f"{path}[{index}]")
    elif isinstance(value, float):  # A default of 0 is read back as 0.0.
        yield path, f"{value:.12g}"
    else:
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
