"""Reads CSV and TSV as spreadsheets and scripts write them, and warns where a row may be misread."""

import collections
import csv
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from vft.errors import UserError
from vft_trainer.decoding.media import PICTURES, VIDEOS, extension
from vft_trainer.scanning.columns import normalised_name
from vft_trainer.scanning.layouts.lines import MAX_LINE, Row, lines_of
from vft_trainer.scanning.layouts.notes import Notes

SURPLUS = ""
"""The column of any cells that a row has beyond its header."""

_MOST_LINES_ABOVE_THE_HEADER = 20
_EXCELS_DELIMITER = re.compile(r'"?sep=([^"\r\n])', re.IGNORECASE)
_CLIP = re.compile(rf"\w({'|'.join(map(re.escape, sorted(VIDEOS | PICTURES)))})\b", re.IGNORECASE)

csv.field_size_limit(MAX_LINE)


def rows_of(path: Path, name: str, known: Collection[str], notes: Notes) -> Iterator[Row]:
    above, delimiter = _find_header(path, name, known, notes)
    try:
        # A TSV is often written without quoting, and a caption may then start with a quotation mark.
        is_quoted = delimiter != "\t" or all(_records(path, name, above, delimiter))
    except UserError:
        is_quoted = False
    records = _records(path, name, above, delimiter, is_quoted=is_quoted)
    first, cells = next(records, (0, []))
    header = _header(cells, f"{name} line {first}")
    first_of_length: dict[int, int] = {}
    lengths: collections.Counter[int] = collections.Counter()
    for line, cells in records:
        place = f"{name} line {line}"
        row: dict[str, object] = dict(itertools.zip_longest(header, cells[: len(header)]))
        if any(cell.strip() for cell in cells[len(header) :]):
            row[SURPLUS] = cells[len(header) :]
        else:
            lengths[len(cells)] += 1
            first_of_length.setdefault(len(cells), line)
        if _has_line_break("".join(cells)) and any(_holds_rows(cell, delimiter) for cell in cells):
            notes.warn(place, "has a cell that holds what looks like further rows; close its quotation mark")
        yield place, row
    if len(lengths) > 1:
        (usual, _), (odd, _), *_ = lengths.most_common()
        notes.warn(
            f"{name} line {first_of_length[odd]}",
            f"has {odd} cells where line {first_of_length[usual]} has {usual}; if a caption has a"
            f" {delimiter!r} in it, put it in quotation marks, or it is cut short there",
        )


def delimiter_of(path: Path, name: str, known: Collection[str]) -> str:
    return _find_header(path, name, known, Notes())[1]


def _find_header(path: Path, name: str, known: Collection[str], notes: Notes) -> tuple[int, str]:
    """How many lines come before it, and its delimiter. It is the early line with most known columns."""
    lines = list(itertools.islice(lines_of(path, name), _MOST_LINES_ABOVE_THE_HEADER + 1))
    stated = _EXCELS_DELIMITER.match(lines[0]) if lines else None
    usual = "\t,;" if extension(name) == ".tsv" else ",;\t"

    def delimiter(line: str) -> str:
        return stated[1] if stated else max(usual, key=line.count)

    def known_columns(number: int) -> int:
        (cells,) = csv.reader([lines[number]], delimiter=delimiter(lines[number]), skipinitialspace=True)
        return sum(normalised_name(cell) in known for cell in cells)

    candidates = [number for number in range(bool(stated), len(lines)) if lines[number].strip()]
    if not candidates:
        return len(lines), usual[0]
    above = max(candidates, key=known_columns)
    for number in (number for number in range(above) if _CLIP.search(lines[number])):
        notes.warn(f"{name} line {number + 1}", "names a clip above the header, where it is not read")
    return above, delimiter(lines[above])


def _records(
    path: Path, name: str, above: int, delimiter: str, *, is_quoted: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each that is not blank."""
    reader = csv.reader(
        itertools.islice(lines_of(path, name), above, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{name} line {line} has a quotation mark that is not closed or doubled ({error})"
        ) from error


def _header(cells: list[str], place: str) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    names = [normalised_name(cell) or f"column_{number}" for number, cell in enumerate(cells, start=1)]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{place} has two columns named {name}")
    return names


def _holds_rows(cell: str, delimiter: str) -> bool:
    return _has_line_break(cell) and delimiter in cell and bool(_CLIP.search(cell))


def _has_line_break(text: str) -> bool:
    return "\n" in text or "\r" in text
