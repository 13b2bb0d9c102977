"""A full scratch disk: recognising one, and still being able to say so."""

import re
from pathlib import Path

_NO_SPACE = re.compile("No space left on device|Disk quota exceeded")
_RESERVED_BYTES = 16 << 10


def is_full(error: BaseException) -> bool:
    """Whether the error says that a disk is full.

    It goes by the text, since safetensors, Arrow and torch each wrap the system's error in their own.
    """
    return bool(_NO_SPACE.search(str(error)))


def full_message(folder: Path | str) -> str:
    return (
        f"the disk of the scratch folder {folder} is full; free some space, or set TMPDIR"
        " (on a cluster, raise the pool's scratch)"
    )


def reserve(file: Path) -> None:
    """Creates a blank file, so that a later message finds room on a disk that has filled up."""
    file.write_bytes(b" " * _RESERVED_BYTES)


def write_in_place(file: Path, text: str) -> None:
    """Overwrites a file without giving up its blocks, if it exists."""
    with file.open("r+" if file.is_file() else "w", encoding="utf-8") as target:
        target.write(text)
        target.truncate()
