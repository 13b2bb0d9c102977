"""Prompts without clips, which is all that distillation needs: a text file of them, or a table."""

import itertools
import posixpath
from collections.abc import Iterator
from dataclasses import replace

from vft.common.errors import UserError
from vft.common.text import is_comment
from vft.runs.cache_scheme import FIRST_FRAME, LOSS_MASK
from vft.runs.dataset_report import Problem
from vft_trainer.data.source import TABLES
from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.families.tasks.base import AUDIO
from vft_trainer.scanning.captions import normalised_captions
from vft_trainer.scanning.columns import normalised_name
from vft_trainer.scanning.layouts import lists
from vft_trainer.scanning.layouts.cells import Cells, has_value
from vft_trainer.scanning.layouts.delimited import SURPLUS
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.lines import lines_of
from vft_trainer.scanning.layouts.notes import Notes, escape_surrogates
from vft_trainer.scanning.layouts.printed_lists import as_list
from vft_trainer.scanning.layouts.rows import has_semicolons, rows_of
from vft_trainer.scanning.layouts.table import listed
from vft_trainer.scanning.layouts.table_columns import Columns, KnownNames

LAYOUT = "prompts"
_LINES_LOOKED_AT = 100
_FOR_TABLES = ("captionColumn", "filters", "ignoreColumns", "quoting")
_FOR_FOOTAGE = ("windows", "windowSeconds", "maxWindows", "leaveOut", "resolutions", "frames")


def find(dataset: Dataset) -> str | None:
    """The set's index, if that lists prompts and no clips."""
    data = dataset.data
    index = dataset.named or _only_index(dataset)
    if not index or data.video_column:
        return None
    if extension(index) in TABLES and data.layout in {"auto", "table"}:
        return index if _has_only_prompts(dataset, index) else None
    if extension(index) == ".txt" and data.layout in {"auto", "lists"}:
        return None if _goes_with_files(dataset, index) else index
    return None


def read(dataset: Dataset, index: str) -> list[Listed | Problem]:
    """A prompt with a first frame is listed as that picture, and any other with a blank clip."""
    is_table = extension(index) in TABLES
    written = dataset.data.to_dict()
    for setting in (*_FOR_FOOTAGE, *(() if is_table else _FOR_TABLES)):
        if setting in written:
            hint = "; name the videos' shapes in data.buckets" if setting in {"resolutions", "frames"} else ""
            raise UserError(f"data.{setting} does not apply to {index}, which lists only prompts{hint}")
    if not (found := list(_rows(dataset, index) if is_table else _lines(dataset, index))):
        left = " that its filters, repeats and weights leave in" if dataset.filtered_out else ""
        raise UserError(f"{dataset.index_store.url(index)} has no prompts{left}")
    if dataset.named and not is_table:
        dataset.files = {}  # Its lines name no files, so those beside it are no part of the dataset.
    return found


def _only_index(dataset: Dataset) -> str | None:
    """The one text file or table of a folder that has no videos."""
    keys = dataset.index_files
    if any(extension(key) in {*VIDEOS, ".tar"} for key in keys):
        return None
    indexes = [key for key in keys if "/" not in key and extension(key) in {*TABLES, ".txt"}]
    if any(extension(key) in PICTURES for key in keys):  # A text file is then a picture's caption.
        indexes = [key for key in indexes if extension(key) != ".txt"]
    elif usual := lists.find(dataset, lists.CAPTION_LISTS):
        return usual
    return indexes[0] if len(indexes) == 1 else None


def _goes_with_files(dataset: Dataset, index: str) -> bool:
    """Whether a text file is one of parallel lists: that of the paths, or that of their captions."""
    name = posixpath.basename(index).lower()
    words = [word[:-4] for word in lists.CAPTION_LISTS if word[:-4] in name]
    paths = (*lists.VIDEO_LISTS, *lists.PICTURE_LISTS)
    if words and lists.find(dataset, tuple(name.replace(words[0], other[:-4]) for other in paths[:2])):
        return True
    if name in lists.CAPTION_LISTS and lists.find(dataset, lists.PICTURE_LISTS):
        return True
    with dataset.local_copy(index) as path:
        lines = [line.strip() for line in itertools.islice(lines_of(path, index), _LINES_LOOKED_AT)]
    lines = list(filter(None, lines))
    return name in paths or 2 * sum(extension(line) in VIDEOS | PICTURES for line in lines) > len(lines)


def _has_only_prompts(dataset: Dataset, index: str) -> bool:
    known = KnownNames(dataset.data, dataset.roles, may_be_for_ltx=False)
    with dataset.local_copy(index) as path:
        rows = rows_of(path, index, known.all(), Notes(), dataset.data.quoting)
        names = {name for _, row in itertools.islice(rows, _LINES_LOOKED_AT) for name in row}
    return names.isdisjoint(known.videos) and not names.isdisjoint(known.captions)


def _lines(dataset: Dataset, index: str) -> Iterator[Listed | Problem]:
    with dataset.local_copy(index) as path:
        for number, line in enumerate(lines_of(path, index), start=1):
            place = f"{index} line {number}"
            if is_comment(line):
                dataset.notes.warn(place, "starts with #, so it is taken for a comment")
            elif line.strip():
                yield _prompt(dataset, index, place, line)


def _rows(dataset: Dataset, index: str) -> Iterator[Listed | Problem]:
    data = dataset.data
    roles = [role for role in dataset.roles if role.name not in {AUDIO, LOSS_MASK}]
    known = KnownNames(data, roles, may_be_for_ltx=False)
    filters = data.filters or []
    lacking = {normalised_name(limits.column) for limits in filters}
    dataset.measured_filters = []
    with dataset.local_copy(index) as path:
        semicolons = has_semicolons(path, index, known.all())
        for place, row in rows_of(path, index, known.all(), dataset.notes, data.quoting):
            used = known.of(row)
            cells = Cells(row, place, semicolons)
            meant = {used.caption, used.repeats, used.weight, SURPLUS, *known.filters}
            unused = (name for name in row if name not in meant.union(*used.conditions.values()))
            dataset.notes.unused_columns |= dict.fromkeys(map(escape_surrogates, unused))
            lacking -= row.keys()
            if SURPLUS in row:
                yield Problem(place, "has more cells than the header; put quotation marks around its prompt")
            elif all(map(cells.passes, filters)) and (found := _row(dataset, index, cells, used)):
                yield found
            else:
                dataset.filtered_out += 1
    if lacking:
        raise UserError(f"{index} has no column {min(lacking)}, which data.filters names")


def _row(dataset: Dataset, index: str, cells: Cells, used: Columns) -> Listed | Problem | None:
    """None for a row that its own repeats or weight of 0 leaves out."""
    row, place = cells.row, cells.place
    files = {
        kind: [row[name] for name in names if has_value(row[name])] for kind, names in used.conditions.items()
    }
    try:
        repeats, weight = cells.repeats(used.repeats), cells.weight(used.weight)
        caption = as_list(used.caption and row[used.caption], "its prompt")
    except Rejected as rejection:
        return Problem(place, escape_surrogates(str(rejection)))
    if not (repeats and weight):
        return None
    if first_frames := files.pop(FIRST_FRAME, None):
        found = listed(dataset, index, place, str(first_frames[0]), caption, files)
    else:
        found = _prompt(dataset, index, place, caption)
    return replace(found, repeats=repeats, weight=weight) if isinstance(found, Listed) else found


def _prompt(dataset: Dataset, index: str, place: str, caption: object) -> Listed | Problem:
    try:
        text = normalised_captions(caption, place, per_line=dataset.data.caption_per_line)
    except Rejected as rejection:
        return Problem(place, escape_surrogates(str(rejection)))
    return Listed(Media.blank(escape_surrogates(place)), text, place)
