"""The numbers in a table's row: what filters look at, its segment, its repeats and its weight."""

import math
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from vft.common.errors import UserError
from vft.spec.data import HEAVIEST_WEIGHT, MOST_REPEATS, Filter
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.scanning.columns import WINDOW_START, normalised_name
from vft_trainer.scanning.layouts import numbers
from vft_trainer.scanning.segments import Position, Segment

_NO_VALUE = {"", "-", "na", "nan", "n/a", "#n/a", "none", "null"}
_LATEST = 1e9


def has_value(cell: object) -> bool:
    """Spreadsheets and pandas write `n/a`, `None` or NaN where there is nothing."""
    return str(cell).strip().lower() not in _NO_VALUE


@dataclass(frozen=True)
class Cells:
    """Each method takes the name of a column, or None where the table has no such."""

    row: Mapping[str, object]
    place: str
    has_semicolons: bool = False
    """Whether they separate the cells. A spreadsheet saves a table so where the comma is its decimal mark."""

    def passes(self, limits: Filter) -> bool:
        """Whether the row passes a filter. One without a value does not."""
        column = normalised_name(limits.column)
        if (text := self._text(column)) is None:
            return False
        if numbers.doubtful_mark(text) == ",":  # A filter's column may as well count views as give a score.
            raise UserError(f"{self.place} has {text!r} as its {column}; {numbers.both_readings(text)}")
        if (value := numbers.parse_number(text)) is None:
            raise UserError(f"{self.place} has {text[:40]!r} as its {column}; write a number such as 4.5")
        return not math.isnan(value) and limits.admits(value)

    def repeats(self, column: str | None) -> int:
        wanted = f"a whole number from 0 to {MOST_REPEATS}"
        value = self._up_to(MOST_REPEATS, column, wanted, is_a_count=True)
        if value is not None and not value.is_integer():
            raise self._wrong(column, wanted)
        return 1 if value is None else int(value)

    def weight(self, column: str | None) -> float:
        value = self._up_to(HEAVIEST_WEIGHT, column, f"a number from 0 to {HEAVIEST_WEIGHT}")
        return 1.0 if value is None else value

    def segment(self, start: str | None, end: str | None, duration: str | None) -> Segment | None:
        """None for empty cells, which mean the whole file."""
        columns = (start, end, duration)
        marks = {numbers.decimal_mark(self._text(column) or "") for column in columns}
        begins, ends, lasts = (self._position(column, marks) for column in columns)
        if not (begins or ends):
            return None
        return Segment(begins or Position(), ends, lasts.seconds if lasts else None, start == WINDOW_START)

    def _position(self, column: str | None, marks: Collection[str | None]) -> Position | None:
        if column is None or (text := self._text(column)) is None:
            return None
        if timecode := Position.of_timecode(text):
            return timecode
        in_frames = "frame" in column
        wanted = "a frame's number" if in_frames else "seconds such as 62.5, or a timecode such as 1:02.5"
        in_milliseconds = column.endswith("ms") or column.startswith("ms_")
        value = (
            self._up_to(_LATEST, column, wanted, is_a_count=in_frames or in_milliseconds, marks=marks) or 0.0
        )
        if in_frames:
            return Position(frames=value)
        return Position(value / 1000 if in_milliseconds else value)

    def _up_to(
        self,
        most: float,
        column: str | None,
        wanted: str,
        *,
        is_a_count: bool = False,
        marks: Collection[str | None] = (),
    ) -> float | None:
        """`marks` are the decimal marks that the cells of the same kind in this row have beyond doubt."""
        if (text := self._text(column)) is None:
            return None
        if (mark := numbers.doubtful_mark(text)) and not self._is_decimal(mark, is_a_count, marks):
            if "frame" not in (column or "") or text.endswith("000"):
                raise Rejected(f"has {text!r} as its {column} in {self.place}; {numbers.both_readings(text)}")
            text = text.replace(mark, "")  # Only this reading gives a whole frame.
        if (value := numbers.parse_number(text)) is None or not 0 <= value <= most:
            raise self._wrong(column, wanted)
        return value

    def _is_decimal(self, mark: str, is_a_count: bool, marks: Collection[str | None]) -> bool:
        """Whether the mark in a number such as 1,275 can be taken for a decimal one."""
        if mark in marks:
            return True
        if mark == ",":
            return self.has_semicolons and not is_a_count and "." not in marks
        return "," not in marks and not (self.has_semicolons and is_a_count)

    def _text(self, column: str | None) -> str | None:
        text = unicodedata.normalize("NFKC", str(self.row.get(column))).strip() if column else ""
        return text if has_value(text) else None

    def _wrong(self, column: str | None, wanted: str) -> Rejected:
        return Rejected(
            f"has {(self._text(column) or '')[:40]!r} as its {column} in {self.place}; write {wanted},"
            " or if the column means something else, name it in data.ignoreColumns"
        )
