"""Saves the kept windows of a review, with their edits, as the tables that `vft prepare` would write."""

import itertools
import posixpath
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from vft.runs import footage_files
from vft.runs.footage_scan import FootageScan
from vft.runs.footage_windows import ListedWindow, SavedTable
from vft.spec.resolved_data import DataSet
from vft.store import Store
from vft_trainer.commands.footage.conditions import roles_of
from vft_trainer.commands.footage.listing import from_text
from vft_trainer.commands.measures import measurer
from vft_trainer.commands.prepared_table import settings_for, settings_to_remove, write_table
from vft_trainer.data.example import Caption, Example
from vft_trainer.scanning.captions import final_captions, without_marks


def save(scan: FootageScan, kept: Callable[[int], Iterable[ListedWindow]]) -> dict[int, SavedTable]:
    """The tables by their sets' indexes. They get a new number, since a job may use the earlier ones."""
    spec = scan.run.spec
    roles, measures = roles_of(scan.run), measurer(spec, scan.open_store)
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        written: dict[int, tuple[DataSet, Path, int]] = {}
        for index, data in enumerate(spec.data.all_sets):
            file = Path(scratch, f"{index}.csv")
            examples = (
                example
                for window in kept(index)
                for example in _examples(window, data, spec.data.trigger_word)
            )
            if rows := write_table(file, examples, data, roles, measures, prefix=""):
                written[index] = data, file, rows
        number = _store_under_a_new_number(
            scan.store, {data.name: file for data, file, _ in written.values()}
        )
    tables = {}
    for index, (data, _, rows) in written.items():
        key = footage_files.table(number, data.name)
        tables[index] = SavedTable(
            name=posixpath.basename(key),
            rows=rows,
            settings=settings_for(scan.store.url(key), data, needs_video_root=True),
            outdated=settings_to_remove(data, needs_video_root=True),
        )
    return tables


def _examples(window: ListedWindow, data: DataSet, run_word: str | None) -> list[Example]:
    assert window.example
    captions = list(window.captions)
    if window.has_edited_captions:
        with_word = final_captions("\n".join(captions), window.name, data)
        captions = [without_marks(text, data, run_word, window.name) for text in with_word]
    first, *others = captions
    further = tuple(Caption(text, "") for text in others)
    rows = window.example, *window.further_examples
    return [replace(from_text(row), caption=first, other_captions=further) for row in rows]


def _store_under_a_new_number(store: Store, files: dict[str, Path]) -> int:
    """`files` are by their sets' names."""
    names = (footage_files.TABLE_FILES.fullmatch(entry.key) for entry in store.list(footage_files.TABLES))
    numbers = itertools.count(max((int(name[1]) for name in names if name), default=0) + 1)
    return next(
        number
        for number in numbers
        if all(store.create(footage_files.table(number, name), file) for name, file in files.items())
    )
