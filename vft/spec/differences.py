"""Specs as flat settings, by the paths that `--set` takes, and where they differ."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from vft.spec.section import Section

UNSET = "unset"


def differing(specs: Sequence[Section]) -> dict[str, list[str]]:
    """Each setting that is not the same in all, with its value in each."""
    settings = [dict(flattened(spec.to_dict())) for spec in specs]
    paths = dict.fromkeys(path for flat in settings for path in flat)
    values = {path: [flat.get(path, UNSET) for flat in settings] for path in paths}
    return {path: row for path, row in values.items() if len(set(row)) > 1}


def changes(before: Section, after: Section) -> dict[str, str]:
    """A phrase for each setting that differs."""
    return {
        path: f"{path} was {old} and is now {new}" for path, (old, new) in differing([before, after]).items()
    }


def flattened(value: Any, path: str = "", *, with_sections: bool = False) -> Iterator[tuple[str, str]]:
    """Each value as text, by its path. `with_sections` adds "{}" for every section that is there."""
    if isinstance(value, dict) and (value or not path):
        if with_sections:
            yield path, "{}"
        for key, inner in value.items():
            yield from flattened(inner, f"{path}.{key}" if path else key, with_sections=with_sections)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for index, inner in enumerate(value):
            yield from flattened(inner, f"{path}[{index}]", with_sections=with_sections)
    elif isinstance(value, float):  # A default of 0 is read back as 0.0.
        yield path, f"{value:.12g}"
    elif isinstance(value, int):  # `json.dumps` would take most of the time of a long list of runs.
        yield path, str(value).lower()
    else:
        yield path, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
