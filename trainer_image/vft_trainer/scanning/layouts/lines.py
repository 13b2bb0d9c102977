"""The lines of an index that is text."""

from collections.abc import Iterator
from pathlib import Path

from vft.common.errors import UserError
from vft.common.text import NotTextError, text_lines

Row = tuple[str, dict[str, object]]
"""A row's place, for messages, and its cells by column."""

MAX_LINE = 1 << 24


def lines_of(path: Path, name: str) -> Iterator[str]:
    try:
        # Reading more than the limit tells a line that is too long from one that is not.
        for number, line in enumerate(text_lines(path.open("rb"), 2 * MAX_LINE), start=1):
            if len(line) >= MAX_LINE:
                raise UserError(f"{name} line {number} is longer than 16 MiB, which is the limit")
            yield line
    except NotTextError as error:
        raise UserError(f"{name} {error}") from error
