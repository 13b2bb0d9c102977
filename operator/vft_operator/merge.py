"""Merging a pool's pod template into ours."""

from typing import Any

_LIST_KEYS = ("mountPath", "name")


def merge(ours: Any, theirs: Any) -> Any:
    """Lays an administrator's template over ours.

    Maps merge, and null removes. Lists of named things merge by name (mounts by path), so that a template
    can reach into our container or add a sidecar. Anything else is replaced.
    """
    if isinstance(theirs, dict):
        below = ours if isinstance(ours, dict) else {}
        merged = below | {key: merge(below.get(key), value) for key, value in theirs.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(ours, list) and isinstance(theirs, list):
        for key in _LIST_KEYS:
            if all(isinstance(item, dict) and key in item for item in ours + theirs):
                return list(merge({i[key]: i for i in ours}, {i[key]: i for i in theirs}).values())
    return theirs
