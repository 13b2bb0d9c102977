"""The windows of a run or of `vft prepare`: looking at them, editing them, and saving them as a table."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import get_args

from vft import __version__
from vft.client.arguments import location_text
from vft.client.trainer import footage as trainer
from vft.common.disk_cache import DiskCache
from vft.common.errors import Stale, Unavailable, UserError
from vft.common.formatting import counted
from vft.runs import footage_files, footage_index
from vft.runs.edited_captions import checked_captions
from vft.runs.footage_edits import Edit, EditJournal, Edits, Recovered
from vft.runs.footage_index import Query, Show, WindowIndex, write_index
from vft.runs.footage_scan import FootagePlace, FootageScan, find_places, scan_files
from vft.runs.footage_windows import ListedWindow, Playable, SavedTables, Window, WindowPage, WindowState
from vft.spec import Storage
from vft.store import Missing, Store, open_store

MOST_ON_A_PAGE = 1000

_INDEX_BYTES = 2 * 10**9
_MEDIA_BYTES = 500 * 10**6
# These bound the decoders of the whole process. A clip is in memory whole, and a thumbnail is one frame.
_decoding_a_clip = threading.Semaphore(1)
_decoding_a_thumbnail = threading.Semaphore(2)


class CaptionConflictError(Stale):
    """A caption was to replace one that has been edited since it was read."""


def open_footage(location: Path | str, *, endpoint: str | None = None) -> "Footage":
    """The footage of a run's output, or of the folder that `vft prepare` wrote beside its table."""
    return Footage(_store(location, endpoint), endpoint=endpoint)


def list_footage(prefix: Path | str, *, endpoint: str | None = None) -> list[FootagePlace]:
    """The folders of `vft prepare` and the runs, up to three folders below an s3:// prefix or a folder."""
    return find_places(_store(prefix, endpoint))


def _store(location: Path | str, endpoint: str | None) -> Store:
    return open_store(location_text(location), Storage(output="-").but(endpoint=endpoint), patient=False)


class Footage:
    """Its methods take a window's `id`. Any thread may call them, and other processes may edit meanwhile."""

    def __init__(self, store: Store, *, endpoint: str | None = None) -> None:
        trainer.require_decoders()
        self._store = store
        self._endpoint = endpoint
        self._scan = FootageScan.load(store, endpoint)
        self._journal = EditJournal(store)
        self._edits: Edits | None = None
        self._indexes = DiskCache("footage-indexes", most_bytes=_INDEX_BYTES)
        self._media = DiskCache("footage-media", most_bytes=_MEDIA_BYTES)
        self._indexing = threading.Lock()
        self._recovering = threading.Lock()
        self._recovery: tuple[FootageScan, Callable[[ListedWindow], Recovered]] | None = None

    @property
    def is_prepared(self) -> bool:
        """Whether `vft prepare` has scanned it. If not, a run has."""
        return self._scan.is_prepared

    def windows(
        self,
        *,
        search: str = "",
        show: Show = "all",
        set_name: str | None = None,
        bucket: str | None = None,
        offset: int = 0,
        after: str | None = None,
        limit: int = 48,
    ) -> WindowPage:
        """A page of the windows whose name, captions or reason have all the words of `search`.

        With `after`, the page follows that window, so none is passed over when edits shorten the list. The
        first call on a machine indexes the windows.
        """
        scan, edits = self._refreshed()
        sets = [data.name for data in scan.run.spec.data.sets or ()]
        if show not in get_args(Show):
            raise UserError(f"show is {show!r}, and must be one of {', '.join(get_args(Show))}")
        if set_name is not None and set_name not in sets:
            raise UserError(f"there is no set {set_name!r}; the footage has {', '.join(sets) or 'no sets'}")
        if offset < 0 or not 1 <= limit <= MOST_ON_A_PAGE:
            raise UserError(
                f"the offset must not be negative, and the limit must be from 1 to {MOST_ON_A_PAGE}"
            )
        set_index = None if set_name is None else sets.index(set_name)
        with self._index(scan) as index:
            found = index.find(
                Query(search, show, set_index, bucket, min(offset, 2**62), after, limit), edits
            )
            unknown = index.count_unknown(edits.by_window)
            buckets = index.buckets()
        windows = [_described(window, scan, edits) for window in found.windows]
        return WindowPage(
            windows=windows,
            offset=found.offset,
            total=found.counts[show],
            counts=found.counts,
            buckets=buckets,
            sets=sets,
            fps=scan.run.spec.data.fps,
            version=edits.version,
            notes=list(_notes(scan, edits, windows, unknown)),
        )

    def window(self, window_id: str) -> Window:
        scan, edits = self._refreshed()
        return _described(self._listed(scan, window_id), scan, edits)

    def history(self, window_id: str) -> list[Edit]:
        """All the edits of a window, from the oldest."""
        scan, edits = self._refreshed()
        return list(edits.of(self._listed(scan, window_id).id).history)

    def measures(self, window_id: str) -> dict[str, float]:
        """A window's motion, sharpness and brightness, if the cache has an analysis of its file."""
        return trainer.measures_of(*self._as_last_seen(window_id))

    def thumbnail(self, window_id: str) -> Playable:
        """A small picture of the middle frame of a window."""
        scan, window = self._as_last_seen(window_id)
        decode = partial(trainer.thumbnail_of, scan, window)
        return self._decoded(("thumbnail", *_media_key(scan, window, None)), decode, _decoding_a_thumbnail)

    def clip(self, window_id: str, view: str | None = None) -> Playable:
        """A window as the model gets it, with any sound that is trained, as an MP4 or for one frame a PNG.

        `view` may name a role in its `facts.conditions`, or be "rejected" for a pair's other clip. A loss
        mask is shown over the window, with what does not count in magenta.
        """
        scan, window = self._as_last_seen(window_id)
        decode = partial(trainer.clip_of, scan, window, view)
        return self._decoded(("clip", *_media_key(scan, window, view)), decode, _decoding_a_clip)

    def set_captions(
        self, window_id: str, captions: str | Sequence[str] | None, *, replacing: int | None = None
    ) -> Window:
        """Saves a window's caption, or several. None goes back to those of the scan.

        `replacing` is the `captions_version` that the caller has read. If the captions have been edited since
        then, it raises a `CaptionConflictError` and saves nothing. A clip that was rejected for having no
        caption is brought back, with all its windows.
        """
        scan, _ = self._refreshed()
        listed = self._listed(scan, window_id)
        data = scan.run.spec.data
        has_word = bool(data.trigger_word or data.all_sets[listed.set_index].trigger_word)
        typed = [] if captions is None else checked_captions(captions, has_trigger_word=has_word)

        def decide(edits: Edits) -> Edit | None:
            own = edits.of(window_id)
            unedited = listed.with_example_from(own)
            wanted = [] if tuple(typed) == unedited.captions else typed
            if tuple(wanted) == own.captions:
                return None
            if replacing not in {None, own.captions_version}:
                raise CaptionConflictError(
                    f"the caption of {listed.name} has been edited elsewhere meanwhile"
                )
            if unedited.state is WindowState.KEPT and not (wanted or unedited.captions):
                raise UserError(f"{listed.name} has no caption of its own; write one, or leave it out")
            return _edit(listed).but(captions=wanted)

        window = self._edited(listed, scan, decide)
        if typed and window.state is WindowState.REJECTED and listed.lacks_caption:
            with contextlib.suppress(UserError):  # The caption is saved, and bringing it back says why not.
                return self.bring_back(window_id)
        return window

    def leave_out(self, window_id: str) -> Window:
        scan, _ = self._refreshed()
        listed = self._listed(scan, window_id)

        def decide(edits: Edits) -> Edit | None:
            is_kept = listed.after(edits.of(window_id)).state is WindowState.KEPT
            return _edit(listed).but(is_kept=False) if is_kept else None

        return self._edited(listed, scan, decide)

    def bring_back(self, window_id: str) -> Window:
        """Keeps a window that was left out or rejected. It raises if no run could train on the window.

        For one that the scan has dropped, it scans the footage again without the job's filters, and decodes
        the window.
        """
        scan, edits = self._refreshed()
        listed = self._listed(scan, window_id)
        if listed.after(edits.of(window_id)).state is WindowState.KEPT:
            return _described(listed, scan, edits)
        recovered = None if listed.example else self._recovered(scan, listed)

        def decide(edits: Edits) -> Edit | None:
            own = edits.of(window_id)
            if listed.after(own).state is WindowState.KEPT:
                return None
            if recovered and not (recovered.captions or own.captions):
                raise UserError(f"{listed.name} has no caption; write one, and then bring it back")
            return _edit(listed).but(is_kept=True, recovered=recovered)

        return self._edited(listed, scan, decide)

    def save_tables(self) -> SavedTables:
        """Writes the kept windows, with their edits, as a new table for each set. `data.source` takes it."""
        scan, edits = self._refreshed()
        with self._index(scan) as index:

            def kept(set_index: int) -> Iterator[ListedWindow]:
                windows = (listed.after(edits.of(listed.id)) for listed in index.of_set(set_index))
                return (window for window in windows if window.state is WindowState.KEPT)

            tables = trainer.save_tables(scan, kept)
        if not tables:
            raise UserError("no window is kept, so there is no table to save")
        emptied = [data.name for at, data in enumerate(scan.run.spec.data.all_sets) if at not in tables]
        return SavedTables(tables=list(tables.values()), emptied_sets=emptied, version=edits.version)

    def read_table(self, name: str) -> bytes:
        """The content of a saved table."""
        if not footage_files.TABLE_FILES.fullmatch(key := f"{footage_files.TABLES}/{name}"):
            raise Missing(f"{name!r} is not the name of a saved table")
        return self._store.read(key)

    def _refreshed(self) -> tuple[FootageScan, Edits]:
        if scan_files(self._store) != self._scan.files:
            self._scan = FootageScan.load(self._store, self._endpoint)
        self._edits = edits = self._journal.read()
        return self._scan, edits

    def _as_last_seen(self, window_id: str) -> tuple[FootageScan, ListedWindow]:
        """It asks the store nothing, since a page has dozens of thumbnails."""
        scan, edits = (self._scan, self._edits) if self._edits else self._refreshed()
        return scan, self._listed(scan, window_id).after(edits.of(window_id))

    def _listed(self, scan: FootageScan, window_id: str) -> ListedWindow:
        with self._index(scan) as index:
            if listed := index.window(window_id):
                return listed
        raise Missing(f"{self._store.url()} has no window {window_id!r}; it may have been scanned again")

    @contextlib.contextmanager
    def _index(self, scan: FootageScan) -> Iterator[WindowIndex]:
        key = footage_index.VERSION, self._store.url(), [(file.key, file.stamp) for file in scan.files]
        with self._indexing:
            file = self._indexes.file(key, lambda draft: write_index(draft, trainer.listed_windows(scan)))
        try:
            with contextlib.closing(WindowIndex(file)) as index:
                yield index
        except sqlite3.DatabaseError as error:
            self._indexes.drop(key)
            raise Unavailable(
                f"the index {file} was damaged ({error}); try again, which makes it anew"
            ) from error

    def _decoded(self, key: object, decode: Callable[[], bytes], turn: threading.Semaphore) -> Playable:
        if content := self._media.find(key):
            return Playable(content)
        with turn:
            return Playable(self._media.content(key, decode))

    def _recovered(self, scan: FootageScan, listed: ListedWindow) -> Recovered:
        with self._recovering:
            if not self._recovery or self._recovery[0] is not scan:
                self._recovery = scan, trainer.recovery_of(scan)
            return self._recovery[1](listed)

    def _edited(
        self, listed: ListedWindow, scan: FootageScan, decide: Callable[[Edits], Edit | None]
    ) -> Window:
        self._edits = edits = self._journal.add(decide)
        return _described(listed, scan, edits)


def _edit(listed: ListedWindow) -> Edit:
    return Edit(window=listed.id, name=listed.name, time=datetime.now(UTC))


def _media_key(scan: FootageScan, window: ListedWindow, view: str | None) -> tuple[object, ...]:
    """It has the files' present stamps, so that footage which has changed is never shown as it was."""
    data = scan.run.spec.data
    settings = data.fps, data.all_sets[window.set_index].to_dict()
    return __version__, settings, window.name, window.example, view, trainer.stamps_of(scan, window, view)


def _described(listed: ListedWindow, scan: FootageScan, edits: Edits) -> Window:
    own = edits.of(listed.id)
    window = listed.after(own)
    return Window(
        id=window.id,
        name=window.name,
        state=window.state,
        reason=window.reason,
        captions=list(window.captions),
        scanned_captions=list(listed.with_example_from(own).captions),
        captions_version=own.captions_version,
        trigger_word=scan.run.spec.data.all_sets[window.set_index].trigger_word,
        is_held_out=window.is_held_out,
        is_edited=window != listed,
        edits=len(own.history),
        facts=trainer.facts_of(window.example) if window.example else None,
        further_windows=len(window.further_examples),
    )


def _notes(scan: FootageScan, edits: Edits, windows: Sequence[Window], unknown: int) -> Iterator[str]:
    """`unknown` counts the edited windows that the scan lacks."""
    if any(window.facts and window.facts.is_in_shard for window in windows):
        yield "Clips in tar shards cannot be rows of a table, so edits to them cannot be trained on."
    if not scan.is_split:
        yield "The run is not sealed yet. The encoder may still reject windows, and none is held out so far."
    if unknown:
        yield (
            f"The newest scan lacks {counted(unknown, 'edited window')}. Such edits are kept, and apply again"
            " when a scan has their windows."
        )
    if edits.damage:
        yield f"{counted(len(edits.damage), 'edit')} cannot be applied: {edits.damage[0]}"
