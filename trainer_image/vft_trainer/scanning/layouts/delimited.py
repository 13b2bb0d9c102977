"""Reads CSV and TSV as spreadsheets and scripts write them, and refuses a table that it may be misreading."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from vft.common.errors import UserError
from vft.spec.data import Quoting
from vft_trainer.decoding.media import PICTURES, VIDEOS, extension
from vft_trainer.scanning.columns import normalised_name
from vft_trainer.scanning.layouts.lines import MAX_LINE, Row, lines_of
from vft_trainer.scanning.layouts.misquoted import MisquotedRows, Record, mentions_a_clip
from vft_trainer.scanning.layouts.notes import Notes

SURPLUS = ""
"""The column of any cells that a row has beyond its header."""

_MOST_LINES_ABOVE_THE_HEADER = 20
_EXCELS_DELIMITER = re.compile(r'"?sep=([^"\r\n])', re.IGNORECASE)
_QUOTED_BETWEEN_TABS = re.compile(r'(^|\t) *"([^"]*" *(\t|\r|$)|[^"]*"")|^[^\t]*" *(\t|\r|$)')
"""A cell that is wholly in quotation marks, that has doubled ones, or that ends from an earlier line."""

csv.field_size_limit(MAX_LINE)


@dataclass(frozen=True)
class Table:
    path: Path
    name: str
    lines_above: int
    """How many lines come before the header."""
    delimiter: str

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """The lines from the header on."""
        return itertools.islice(enumerate(lines_of(self.path, self.name), start=1), self.lines_above, None)


def rows_of(
    path: Path, name: str, known: Collection[str], notes: Notes, quoting: Quoting | None = None
) -> Iterator[Row]:
    """`quoting` is `data.quoting`. A user who sets it vouches for the table's quotation marks."""
    table = find_header(path, name, known)
    records = _records(table, is_quoted=_is_quoted(table) if quoting is None else quoting == "standard")
    if (first := next(records, None)) is None:
        return
    header = _header(first.cells, f"{name} line {first.line}")
    _check_lines_above(table, len(header), notes)
    misquoted = MisquotedRows(name, table.delimiter, header, first, known)
    for record in records:
        cells = record.cells
        if cells == first.cells:  # Two tables were joined.
            continue
        row: dict[str, object] = dict(itertools.zip_longest(header, cells[: len(header)]))
        if any(cell.strip() for cell in cells[len(header) :]):
            row[SURPLUS] = cells[len(header) :]
        if quoting is None:
            misquoted.check(record, has_surplus=SURPLUS in row)
        yield f"{name} line {record.line}", row


def find_header(path: Path, name: str, known: Collection[str]) -> Table:
    """The header is the early line with the most known columns."""
    lines = list(itertools.islice(lines_of(path, name), _MOST_LINES_ABOVE_THE_HEADER + 1))
    stated = _EXCELS_DELIMITER.match(lines[0]) if lines else None
    usual = "\t,;" if extension(name) == ".tsv" else ",;\t"

    def delimiter(line: str) -> str:
        return stated[1] if stated else max(usual, key=line.count)

    def known_columns(number: int) -> int:
        return sum(normalised_name(cell) in known for cell in _cells(lines[number], delimiter(lines[number])))

    candidates = [number for number in range(bool(stated), len(lines)) if lines[number].strip()]
    if not candidates:
        return Table(path, name, len(lines), usual[0])
    above = max(candidates, key=known_columns)
    return Table(path, name, above, delimiter(lines[above]))


def _cells(line: str, delimiter: str) -> list[str]:
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return cells


def _check_lines_above(table: Table, columns: int, notes: Notes) -> None:
    """Refuses a row above the header. A title that mentions a clip is only pointed out."""
    above = itertools.islice(lines_of(table.path, table.name), table.lines_above)
    for number, line in enumerate(above, start=1):
        place = f"{table.name} line {number}"
        cells = [cell.strip() for cell in _cells(line, table.delimiter) if cell.strip()]
        if len(cells) >= min(columns, 2) and any(extension(cell) in VIDEOS | PICTURES for cell in cells):
            raise UserError(
                f"{place} lists a clip above the header in line {table.lines_above + 1}, where it would not"
                " be read; move it below the header, or give each table a file and a set in data.sets"
            )
        if mentions_a_clip(line):
            notes.warn(place, "names a clip above the header, where it is not read")


def _is_quoted(table: Table) -> bool:
    """Whether quotation marks enclose the table's cells.

    A TSV is often written without quoting, and a caption may then start with a quotation mark. It is read so
    only if nothing in it looks quoted, since one slip must not change how all the other rows are read.
    """
    if table.delimiter != "\t":
        return True
    return any('"' in line and _QUOTED_BETWEEN_TABS.search(line) for _, line in table.numbered_lines())


def _records(table: Table, *, is_quoted: bool) -> Iterator[Record]:
    """The header and the rows that are not blank."""
    written: list[str] = []

    def remembered_lines() -> Iterator[str]:
        for _, text in table.numbered_lines():
            written.append(text)
            yield text

    reader = csv.reader(
        remembered_lines(),
        delimiter=table.delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = table.lines_above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Record(line, cells, "".join(written))
            line += len(written)
            written.clear()
    except csv.Error as error:
        raise UserError(
            f"{table.name} line {line} has a quotation mark that is not closed or doubled ({error}); correct"
            " it, or set data.quoting to none if all of the table's quotation marks are part of its text"
        ) from error


def _header(cells: list[str], place: str) -> list[str]:
    last = max(number for number, cell in enumerate(cells, start=1) if cell.strip())
    names = [normalised_name(cell) or f"column_{number}" for number, cell in enumerate(cells[:last], start=1)]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{place} has two columns named {name}")
    return names
