"""A scan's windows in an SQLite file on this machine, so that they need not all be in memory."""

import contextlib
import dataclasses
import json
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from vft.common.errors import UserError
from vft.runs.footage_edits import Edits
from vft.runs.footage_windows import ListedWindow, WindowState

VERSION = 2
"""Part of an index's name. Raise it when the tables change, or what is put in them."""

Show = Literal["all", "kept", "heldOut", "leftOut", "rejected", "edited"]

_SHOWN: dict[Show, str] = {
    "all": "TRUE",
    "kept": f"state = '{WindowState.KEPT}'",
    "heldOut": f"state = '{WindowState.KEPT}' AND is_held_out",
    "leftOut": f"state = '{WindowState.LEFT_OUT}'",
    "rejected": f"state = '{WindowState.REJECTED}'",
    "edited": "is_edited",
}
# Each table has what one kind of query goes through, so that counting reads no text.
_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE windows (place INTEGER PRIMARY KEY, id TEXT UNIQUE, set_index, state, bucket, is_held_out);
    CREATE TABLE texts (place INTEGER PRIMARY KEY, name, reason, captions);
    CREATE TABLE examples (place INTEGER PRIMARY KEY, namesakes, example, lacks_caption);
"""
_EDITED = """
    PRAGMA temp_store = MEMORY;
    CREATE TEMP TABLE edits (place INTEGER PRIMARY KEY, state, bucket, text);
    CREATE TEMP VIEW edited AS
        SELECT place, set_index, is_held_out, text, edits.state IS NOT NULL AS is_edited,
            coalesce(edits.state, windows.state) AS state, coalesce(edits.bucket, windows.bucket) AS bucket
        FROM windows LEFT JOIN edits USING (place);
"""
_LISTED = """
    SELECT id, name, namesakes, set_index, state, reason, example, captions, bucket, is_held_out,
        lacks_caption
    FROM windows JOIN texts USING (place) JOIN examples USING (place)
"""
_SEARCH = """
    has_words(coalesce(text, (
        SELECT name || ' ' || coalesce(reason, '') || ' ' || coalesce(captions, '')
        FROM texts WHERE texts.place = edited.place
    )))
"""


@dataclass(frozen=True)
class Query:
    search: str
    show: Show
    set_index: int | None
    bucket: str | None
    offset: int
    after: str | None
    """The id of the window after which the page starts, in place of `offset`."""
    limit: int


@dataclass(frozen=True)
class Found:
    windows: list[ListedWindow]
    """As the scan has listed them."""
    offset: int
    counts: dict[str, int]


def write_index(file: Path, windows: Iterable[ListedWindow]) -> None:
    try:
        with contextlib.closing(sqlite3.connect(file)) as database, database:
            database.executescript(_TABLES)
            for place, window in enumerate(windows):
                captions = "\n".join(window.captions) if window.captions else None
                database.execute(
                    "INSERT INTO windows VALUES (?, ?, ?, ?, ?, ?)",
                    (place, window.id, window.set_index, window.state, window.bucket, window.is_held_out),
                )
                database.execute(
                    "INSERT INTO texts VALUES (?, ?, ?, ?)", (place, window.name, window.reason, captions)
                )
                database.execute(
                    "INSERT INTO examples VALUES (?, ?, ?, ?)",
                    (place, window.namesakes, window.example, window.lacks_caption),
                )
    except sqlite3.OperationalError as error:
        raise UserError(f"cannot write to {file.parent}, which XDG_CACHE_HOME can move: {error}") from error


class WindowIndex:
    """One thread's connection to an index. It must be closed."""

    def __init__(self, file: Path) -> None:
        self._database = sqlite3.connect(f"{file.absolute().as_uri()}?immutable=1", uri=True)

    def close(self) -> None:
        self._database.close()

    def window(self, window_id: str) -> ListedWindow | None:
        return next(self._listed("WHERE id = ?", window_id), None) if window_id.isascii() else None

    def of_set(self, set_index: int) -> Iterator[ListedWindow]:
        return self._listed("WHERE set_index = ? ORDER BY place", set_index)

    def buckets(self) -> list[str]:
        rows = self._database.execute("SELECT DISTINCT bucket FROM windows WHERE bucket IS NOT NULL")
        return sorted((bucket for (bucket,) in rows), key=lambda bucket: list(map(int, bucket.split("x"))))

    def count_unknown(self, window_ids: Iterable[str]) -> int:
        query = "SELECT count(*) FROM json_each(?) WHERE value NOT IN (SELECT id FROM windows)"
        return int(self._database.execute(query, [json.dumps(list(window_ids))]).fetchone()[0])

    def find(self, query: Query, edits: Edits) -> Found:
        """A page of the edited windows that fit the query. An offset past the end gives the last."""
        self._lay_over(edits)
        words = _folded(query.search).split()
        self._database.create_function("has_words", 1, lambda text: _has_words(text, words))
        conditions = {
            "set_index = :set_index": query.set_index is not None,
            "bucket = :bucket": query.bucket is not None,
            _SEARCH: bool(words),
        }
        fitting = " AND ".join(
            ["TRUE", *(condition for condition, is_asked in conditions.items() if is_asked)]
        )
        values = dataclasses.asdict(query)
        shown = _SHOWN[query.show]
        passed = f"{shown} AND place <= (SELECT place FROM windows WHERE id = :after)"
        counters = ", ".join(
            f"count(*) FILTER (WHERE {condition})" for condition in (passed, *_SHOWN.values())
        )
        before, *numbers = self._database.execute(
            f"SELECT {counters} FROM edited WHERE {fitting}", values
        ).fetchone()
        counts: dict[str, int] = dict(zip(_SHOWN, numbers, strict=True))
        offset = before if query.after else query.offset
        if offset >= counts[query.show]:
            offset = max(counts[query.show] - 1, 0) // query.limit * query.limit
        places = self._database.execute(
            f"SELECT place FROM edited WHERE {shown} AND {fitting} ORDER BY 1 LIMIT :limit OFFSET :offset",
            values | {"offset": offset, "limit": min(query.limit, counts[query.show] - offset)},
        )
        windows = [
            window for (place,) in places.fetchall() for window in self._listed("WHERE place = ?", place)
        ]
        return Found(windows, offset, counts)

    def _lay_over(self, edits: Edits) -> None:
        """Makes the view `edited`, which only this connection has."""
        self._database.executescript(_EDITED)
        for window_id, own in edits.by_window.items():
            if (listed := self.window(window_id)) and (window := listed.after(own)) != listed:
                text = " ".join([window.name, window.reason or "", *window.captions])
                self._database.execute(
                    "INSERT INTO edits SELECT place, ?, ?, ? FROM windows WHERE id = ?",
                    (window.state, window.bucket, text, window_id),
                )

    def _listed(self, condition: str, value: object) -> Iterator[ListedWindow]:
        return map(_listed_window, self._database.execute(_LISTED + condition, [value]))


def _listed_window(row: tuple[Any, ...]) -> ListedWindow:
    (
        window_id,
        name,
        namesakes,
        set_index,
        state,
        reason,
        example,
        captions,
        bucket,
        is_held_out,
        lacks_caption,
    ) = row
    lines = () if captions is None else tuple(captions.split("\n"))
    return ListedWindow(
        window_id,
        name,
        namesakes,
        set_index,
        WindowState(state),
        reason,
        example,
        lines,
        bucket,
        bool(is_held_out),
        lacks_caption=bool(lacks_caption),
    )


def _has_words(text: str, words: Iterable[str]) -> bool:
    return all(map(_folded(text).__contains__, words))


def _folded(text: str) -> str:
    """One spelling for upper and lower case, and for accents that macOS writes in two parts."""
    return unicodedata.normalize("NFC", text).casefold()
