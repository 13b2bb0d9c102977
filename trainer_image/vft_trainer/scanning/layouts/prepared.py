"""The columns with which a row of `vft prepare` names its very window, and how its cells are kept text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from vft.common.spreadsheet import as_text as as_text
from vft.common.spreadsheet import as_written
from vft.spec import Bucket
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.scanning.captions import MOST_CAPTIONS
from vft_trainer.scanning.layouts.numbers import parse_number

START, SHAPE, CROP, GROUP, DUPLICATES = COLUMNS = tuple(
    f"window_{name}" for name in ("start", "shape", "crop", "group", "duplicates")
)
FURTHER_CAPTIONS = tuple(f"caption_{number}" for number in range(2, MOST_CAPTIONS + 1))
"""The columns of a window's captions after its first."""


@dataclass(frozen=True, slots=True)
class ListedWindow:
    start: float
    bucket: Bucket
    crop: str
    group: str
    duplicates: str


def with_plain_text(row: Mapping[str, object]) -> dict[str, object]:
    return {name: as_written(cell) if isinstance(cell, str) else cell for name, cell in row.items()}


def captions_of(row: Mapping[str, object], first: object) -> object:
    further = [row[name] for name in FURTHER_CAPTIONS if row.get(name)]
    return [first, *further] if further else first


def window_of(row: Mapping[str, object], place: str) -> ListedWindow | None:
    """None for a row that a user has added with only a file."""
    start, shape, crop, group, duplicates = (str(row.get(name) or "").strip() for name in COLUMNS)
    if not shape:
        if start or crop:
            raise Rejected(f"has a {START} or a {CROP} but no {SHAPE} in {place}")
        return None
    seconds = parse_number(start or "0")
    if seconds is None or not 0 <= seconds < math.inf:
        raise Rejected(f"has {start[:40]!r} as its {START} in {place}; write seconds such as 62.5")
    try:
        frames, height, width = map(int, shape.split("x"))
        bucket = Bucket(frames=frames, height=height, width=width)
    except ValueError:
        raise Rejected(
            f"has {shape[:40]!r} as its {SHAPE} in {place}; write one such as 81x480x832"
        ) from None
    return ListedWindow(seconds, bucket, crop, group, duplicates)
