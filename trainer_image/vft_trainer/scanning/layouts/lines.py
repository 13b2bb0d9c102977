"""The lines of an index that is text."""

from collections.abc import Iterator
from pathlib import Path

from vft.errors import UserError

Row = tuple[str, dict[str, object]]
"""Its place, for messages, and its cells by column."""

MAX_LINE = 1 << 24


def lines_of(path: Path, name: str) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), start=1):
            if len(line) == MAX_LINE:
                raise UserError(f"{name} line {number} is longer than 16 MiB, which is the limit")
            try:
                byte = 0 if b"\0" in line.encode() else None
            except UnicodeEncodeError as error:
                byte = ord(line[error.start]) & 0xFF
            if byte is not None:
                raise UserError(
                    f"{name} is not UTF-8 (byte {byte:#x} in line {number}); save the file as UTF-8"
                )
            yield line
