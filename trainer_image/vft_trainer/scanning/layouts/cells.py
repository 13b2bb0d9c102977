"""The numbers in a table's row: what filters look at, its segment, its repeats and its weight."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from vft.errors import UserError
from vft.spec.data import HEAVIEST_WEIGHT, MOST_REPEATS, Filter
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.scanning.columns import WINDOW_START, normalised_name
from vft_trainer.scanning.segments import Position, Segment

_NO_VALUE = {"", "-", "na", "nan", "n/a", "#n/a", "none", "null"}
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))(e[-+]?\d+)?")
"""With three digits after it, a comma could also separate thousands."""
_LATEST = 1e9


@dataclass(frozen=True)
class Cells:
    """Each method takes the name of a column, or None where the table has no such."""

    row: Mapping[str, object]
    place: str

    def passes(self, limits: Filter) -> bool:
        """Whether the row passes a filter. One without a value does not."""
        column = normalised_name(limits.column)
        if (text := self._text(column)) is None:
            return False
        if (value := _number(text)) is None:
            raise UserError(f"{self.place} has {text[:40]!r} as its {column}; write a number such as 4.5")
        return not math.isnan(value) and limits.admits(value)

    def repeats(self, column: str | None) -> int:
        wanted = f"a whole number from 0 to {MOST_REPEATS}"
        value = self._up_to(MOST_REPEATS, column, wanted)
        if value is not None and not value.is_integer():
            raise self._wrong(column, wanted)
        return 1 if value is None else int(value)

    def weight(self, column: str | None) -> float:
        value = self._up_to(HEAVIEST_WEIGHT, column, f"a number from 0 to {HEAVIEST_WEIGHT}")
        return 1.0 if value is None else value

    def segment(self, start: str | None, end: str | None, duration: str | None) -> Segment | None:
        """None for empty cells, which mean the whole file."""
        begins, ends, lasts = map(self._position, (start, end, duration))
        if not (begins or ends):
            return None
        return Segment(begins or Position(), ends, lasts.seconds if lasts else None, start == WINDOW_START)

    def _position(self, column: str | None) -> Position | None:
        if column is None or (text := self._text(column)) is None:
            return None
        if timecode := Position.of_timecode(text):
            return timecode
        in_frames = "frame" in column
        wanted = "a frame's number" if in_frames else "seconds such as 62.5, or a timecode such as 1:02.5"
        value = self._up_to(_LATEST, column, wanted) or 0.0
        if in_frames:
            return Position(frames=value)
        return Position(value / 1000 if column.endswith("ms") or column.startswith("ms_") else value)

    def _up_to(self, most: float, column: str | None, wanted: str) -> float | None:
        if (text := self._text(column)) is None:
            return None
        if (value := _number(text)) is None or not 0 <= value <= most:
            raise self._wrong(column, wanted)
        return value

    def _text(self, column: str | None) -> str | None:
        text = str(self.row.get(column or "")).strip() if column else ""
        return None if text.lower() in _NO_VALUE else text

    def _wrong(self, column: str | None, wanted: str) -> Rejected:
        return Rejected(
            f"has {(self._text(column) or '')[:40]!r} as its {column} in {self.place}; write {wanted},"
            " or if the column means something else, name it in data.ignoreColumns"
        )


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text.lower()) else text)
    except ValueError:
        return None
