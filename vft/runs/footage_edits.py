"""The edits to some footage, as numbered files that are only ever added.

A conditional write gives each number to one writer, so any number of tabs and processes may edit at once.
"""

import contextlib
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from vft.common.disk_cache import DiskCache
from vft.common.prefetch import prefetched
from vft.common.records import Record, Versioned
from vft.runs import footage_files, record_files
from vft.runs.record_files import Damaged
from vft.store import Entry, Missing, Store

_AT_ONCE = 32
_CACHED_BYTES = 100 * 10**6


class Recovered(Record):
    """The example that a window which the scan has dropped would have been."""

    example: str
    """Its row in a list of examples as JSON, without the captions."""
    captions: list[str]
    """Empty if the footage has no caption for it."""
    bucket: str
    reason: str
    """Why the scan dropped it."""
    further_examples: list[str] = []
    """For a clip that was rejected for having no caption, its other windows, in the form of `example`."""


class Edit(Versioned):
    """One change to one window. What it does not set stays as it was."""

    window: str
    name: str
    """What the scan calls the window, for whoever reads the file."""
    time: datetime
    captions: list[str] | None = None
    """An empty list goes back to the captions of the scan."""
    is_kept: bool | None = None
    recovered: Recovered | None = None


@dataclass(frozen=True, slots=True)
class WindowEdits:
    """What all the edits of one window come to."""

    captions: tuple[str, ...] = ()
    captions_version: int = 0
    """The number of the last edit that set the captions."""
    is_left_out: bool = False
    recovered: Recovered | None = None
    history: tuple[Edit, ...] = ()

    def after(self, edit: Edit, version: int) -> "WindowEdits":
        edits = replace(self, history=(*self.history, edit))
        if edit.captions is not None:
            edits = replace(edits, captions=tuple(edit.captions), captions_version=version)
        if edit.is_kept is not None:
            edits = replace(edits, is_left_out=not edit.is_kept, recovered=edit.recovered)
        return edits


@dataclass(frozen=True)
class Edits:
    version: int = 0
    """The number of the newest edit."""
    by_window: Mapping[str, WindowEdits] = field(default_factory=dict)
    damage: tuple[str, ...] = ()
    """A message for each edit that cannot be read."""

    def of(self, window: str) -> WindowEdits:
        return self.by_window.get(window, WindowEdits())


class EditJournal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._copies = DiskCache("footage-edits", most_bytes=_CACHED_BYTES)
        self._known: dict[Entry, Edit | Damaged] = {}
        self._lock = threading.Lock()

    def read(self) -> Edits:
        """The edits as they are now. It lists them all, and reads only those that are new to this machine."""
        with self._lock:
            versions = {
                entry: int(name[1])
                for entry in self._store.list(footage_files.EDITS)
                if (name := footage_files.EDIT_FILES.fullmatch(entry.key))
            }
            new = [entry for entry in versions if entry not in self._known]
            self._known |= zip(new, prefetched(self._load, new, ahead=_AT_ONCE), strict=True)
        by_window: dict[str, WindowEdits] = {}
        damage = []
        for entry in sorted(versions, key=lambda entry: entry.key):
            if isinstance(edit := self._known[entry], Damaged):
                damage.append(str(edit))
            else:
                by_window[edit.window] = by_window.get(edit.window, WindowEdits()).after(
                    edit, versions[entry]
                )
        return Edits(max(versions.values(), default=0), by_window, tuple(damage))

    def add(self, decide: Callable[[Edits], Edit | None]) -> Edits:
        """Stores the edit that `decide` makes of the newest state, and asks again if another came first."""
        while edit := decide(edits := self.read()):
            if self._store.create(footage_files.edit(edits.version + 1), record_files.to_json(edit)):
                return self.read()
        return edits

    def _load(self, entry: Entry) -> Edit | Damaged:
        key = self._store.url(entry.key), entry.stamp
        if copy := self._copies.find(key):
            with contextlib.suppress(ValueError):
                return Edit.model_validate_json(copy)
        try:
            edit = record_files.load(self._store, entry.key, Edit)
        except Damaged as error:
            return error
        except Missing:  # It is a link to nothing, and has its number all the same.
            return Damaged(f"{self._store.url(entry.key)} cannot be read")
        if "://" in self._store.url():  # Thousands of requests would delay each start.
            self._copies.content(key, lambda: record_files.to_json(edit))
        return edit
