"""Scratch folders: recognising a full disk, still being able to say so, and leaving nothing behind."""

import re
import signal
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


def remove_when_signalled() -> None:
    """Has a closed terminal or SIGTERM unwind the process as Ctrl-C does, so that scratch folders go.

    A signal that is ignored, as under `nohup`, stays so.
    """

    def leave(number: int, frame: object) -> None:
        # The terminal and the shell may each send a hang-up, and the second must not cut the removal short.
        signal.signal(number, signal.SIG_IGN if number == signal.SIGHUP else signal.SIG_DFL)
        raise SystemExit(128 + number)

    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, leave)
