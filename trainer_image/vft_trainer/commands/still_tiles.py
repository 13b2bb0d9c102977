"""Lays a contact sheet's stills side by side, since one alone would leave most of its row empty."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from PIL import Image, ImageDraw, ImageFont

ACROSS = 4
_LINE = 18
_MARGIN = 16


def tile(still: Image.Image, lines: Sequence[str], sheet_width: int) -> Image.Image:
    """A still under its lines of text, each of which is cut to the tile's width."""
    width, top = sheet_width // ACROSS, _MARGIN + len(lines) * _LINE
    drawn = Image.new("RGB", (width, top + still.height), "white")
    pen, font = ImageDraw.Draw(drawn), ImageFont.load_default(14)
    for number, line in enumerate(lines):
        shortened = (line, *(f"{line[:end]}..." for end in reversed(range(len(line)))))
        text = next(text for text in shortened if font.getlength(text) <= width - _MARGIN)
        pen.text((_MARGIN, _MARGIN - 4 + number * _LINE), text, "#555" if number else "black", font)
    drawn.paste(still, (_MARGIN, top))
    return drawn


def in_rows(parts: Iterable[Image.Image], sheet_width: int) -> Iterator[Image.Image]:
    """Joins the tiles among these into rows, which follow the parts that are whole rows already."""
    tiles = []
    for part in parts:
        if part.width == sheet_width:
            yield part
        else:
            tiles.append(part)
    remaining = iter(tiles)
    while neighbours := list(itertools.islice(remaining, ACROSS)):
        row = Image.new("RGB", (sheet_width, max(part.height for part in neighbours)), "white")
        for column, part in enumerate(neighbours):
            row.paste(part, (column * part.width, 0))
        yield row
