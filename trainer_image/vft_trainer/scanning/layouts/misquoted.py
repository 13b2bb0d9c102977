"""Finds the rows of a CSV or TSV that are valid, but that a missing quotation mark has cut or joined."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from vft.common.errors import UserError
from vft_trainer.decoding.media import PICTURES, VIDEOS
from vft_trainer.scanning import columns

_CLIP = re.compile(rf"\S({'|'.join(map(re.escape, sorted(VIDEOS | PICTURES)))})\b", re.IGNORECASE)
_FILE_ENDING = re.compile(r"\.[a-z]\w{1,6}\s*$", re.IGNORECASE)
_LETTERS = re.compile(r"[^\W\d_]{2}|[^\W\d_a-zA-Z]")
"""What no number or timecode has, not even 1e-4."""
_OR_VOUCH = "or set data.quoting to standard if the table is right as it is"


class Record(NamedTuple):
    """The header or one row."""

    line: int
    cells: list[str]
    written: str
    """The record's lines as they stand in the file."""


def mentions_a_clip(text: str) -> bool:
    return bool(_CLIP.search(text))


class MisquotedRows:
    """Is shown the rows of one table in turn, and raises as soon as one of them is in doubt."""

    def __init__(
        self, name: str, delimiter: str, header: Sequence[str], heading: Record, known: Collection[str]
    ) -> None:
        """`heading` is the record that `header` names the cells of."""
        self._name = name
        self._delimiter = delimiter
        self._header = header
        self._spaced = f"{delimiter} "
        self._is_header_spaced = self._spaced in heading.written
        last_known = max((index for index, column in enumerate(header) if column in known), default=-1)
        paths = {*columns.VIDEOS, *columns.PICTURES}
        self._cuttable = [
            index for index, column in enumerate(header[:-1]) if index <= last_known and column not in paths
        ]
        """The columns in which a cut changes what is used. One in the last leaves a cell too many."""
        self._shortest: dict[int, Record] = {}
        """For each of those columns, the shortest row that has it."""
        self._longest: dict[int, Record] = {}
        """For each of those columns, the longest row whose words may go on in the next cell."""

    def check(self, record: Record, *, has_surplus: bool) -> None:
        """A row that `has_surplus` cells is rejected by itself, and says nothing of the others."""
        if "\n" in (text := "".join(record.cells)) or "\r" in text:
            self._check_for_swallowed_rows(record)
        for index in () if has_surplus else self._cuttable:
            if index < len(record.cells):
                self._check_for_a_cut(record, index)

    def _check_for_swallowed_rows(self, record: Record) -> None:
        for cell in record.cells:
            if ("\n" in cell or "\r" in cell) and self._delimiter in cell and mentions_a_clip(cell):
                raise UserError(
                    f"{self._name} line {record.line} has a cell that holds what looks like further rows;"
                    " close its quotation mark, or set data.quoting: to none if all of the table's quotation"
                    " marks are part of its text, or to standard if the table is right as it is"
                )

    def _check_for_a_cut(self, record: Record, index: int) -> None:
        """A cut shows in a space after the delimiter, or in a row that is longer than another."""
        length = len(record.cells)
        shortest = self._shortest.setdefault(index, record)
        if length < len(shortest.cells):
            shortest = self._shortest[index] = record
        if index + 1 < length and (rest := record.cells[index + 1]).strip():
            cell = record.cells[index]
            if self._is_followed_by_a_space(cell, rest, record) and not self._is_the_caption(
                index + 1, record
            ):
                raise self._cut(record, index, "has a space at the start of its next cell")
            # Editors trim the tabs at a line's end, so a TSV's rows differ in length for no fault.
            is_long = self._delimiter != "\t" or length > len(self._header)
            is_longest = index not in self._longest or length > len(self._longest[index].cells)
            if is_long and is_longest and _are_bare_words(rest, record) and _are_bare_words(cell, record):
                self._longest[index] = record
        if (longest := self._longest.get(index)) and len(longest.cells) > len(shortest.cells):
            lengths = f"has {len(longest.cells)} cells where line {shortest.line} has {len(shortest.cells)}"
            raise self._cut(longest, index, lengths)

    def _is_followed_by_a_space(self, cell: str, rest: str, record: Record) -> bool:
        """Whether a space follows the delimiter as in prose, in a row that has no space before each cell."""
        return (
            self._delimiter in ",;"
            and not self._is_header_spaced
            and f"{self._spaced}{rest}" in record.written
            and f"{cell}{self._spaced}{rest}" in record.written
            and f"{self._spaced}{cell}" not in record.written
            and _are_bare_words(cell, record)
            and not _FILE_ENDING.search(rest)
        )

    def _is_the_caption(self, index: int, record: Record) -> bool:
        """Whether a cell is the caption for certain, and not the rest of the cell before it.

        Many captioners start their answer with a space. A cut would push the caption into a later cell.
        """
        return (
            len(record.cells) == len(self._header)
            and self._header[index] in columns.CAPTIONS
            and not any(_has_words(cell) for cell in record.cells[index + 1 :])
        )

    def _cut(self, record: Record, index: int, sign: str) -> UserError:
        return UserError(
            f"{self._name} line {record.line} may have its {self._header[index]} cut short at the"
            f" {self._delimiter!r} after {record.cells[index][-40:]!r}, since it {sign}; put quotation marks"
            f" around text that has a {self._delimiter!r} in it, {_OR_VOUCH}"
        )


def _are_bare_words(cell: str, record: Record) -> bool:
    """Whether a cell is text without quotation marks around it, and no number or file name."""
    return _has_words(cell) and '"' + cell.replace('"', '""') + '"' not in record.written


def _has_words(cell: str) -> bool:
    return bool(_LETTERS.search(cell)) and not _FILE_ENDING.search(cell)
