"""Walks the folders below a prefix, in search of runs and of what else our commands leave there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from vft.common.errors import UserError
from vft.common.formatting import redacted
from vft.common.prefetch import prefetched
from vft.runs import cache
from vft.runs.sweep_record import SweepRecord, find_sweep
from vft.store import Store

T = TypeVar("T")

MOST_LEVELS = 3
"""How many folders below the prefix a run or a sweep may lie. A sweep's trials lie one further down."""
_AT_ONCE = 16


@dataclass
class Folder(Generic[T]):
    name: str
    """The way to the folder from the prefix, or "." for the prefix itself."""
    store: Store
    found: T | None = None
    sweep: SweepRecord | None = None
    problem: str | None = None
    """Why the folder could not be read. That does not hide the other folders."""
    below: list[str] = field(default_factory=list)


def walk(root: Store, find: Callable[[Store, str], T | None]) -> Iterator[Folder[T]]:
    """Calls `find` with each folder and its name, and goes no deeper where that finds something.

    It goes level by level, since listing all files would take in a cache's millions.
    """
    level, depth = [""], 0
    while level:
        below = []
        for folder in prefetched(partial(_visit, root, find), level, ahead=_AT_ONCE):
            yield folder
            if depth < MOST_LEVELS or (folder.sweep and depth == MOST_LEVELS):
                below += folder.below
        level, depth = below, depth + 1


def _visit(root: Store, find: Callable[[Store, str], T | None], key: str) -> Folder[T]:
    folder = Folder[T](key or ".", root.within(key) if key else root)
    try:
        folder.found = find(folder.store, folder.name)
        if folder.found is None:
            folder.below = [inner for inner in root.folders(key) if not inner.endswith(cache.KINDS)]
            folder.sweep = find_sweep(folder.store)
    except UserError as error:
        if not (key or folder.below):
            raise
        folder.problem = redacted(str(error))
    return folder
