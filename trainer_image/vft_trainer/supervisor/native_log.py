"""What a worker's native code writes to stderr, which is the only place where it says why it aborts.

The worker sends it to a file, because a file never makes its writer wait, and the supervisor passes it on.
Python's own stderr goes where it went before. So a progress bar keeps its terminal, and the lines that
quote captions, file names or other ranks never get into the file.
"""

import contextlib
import ctypes
import logging
import os
import re
import sys
from pathlib import Path

from vft.common.formatting import redacted, size

log = logging.getLogger(__name__)

_STDERR = 2
_MOST_BYTES_AT_ONCE = 1 << 20
_BYTES_KEPT = 1 << 16
_PUNCH_HOLE_AND_KEEP_SIZE = 3
_WATCHDOG = r"\[PG [^\]]*\] Process group watchdog thread terminated with exception: "
_FATAL_ERROR = re.compile(
    rf"^(?:  what\(\):  (?:{_WATCHDOG})?|(?:\[rank\d+\]:)?\[E\d+ [^\]]*\] {_WATCHDOG})"
    r"(.+(?:\n(?!Exception raised from |Search for `|terminate called |\[).+)*)",
    re.MULTILINE,
)
"""An exception that nothing caught, or one that NCCL's watchdog logs first, as torch 2.13 words it."""


def divert_native_stderr(file: Path) -> None:
    """Sends this process's stderr to the file, except for what Python writes."""
    with file.open("ab") as target:
        sys.stderr.flush()
        original = os.dup(_STDERR)
        os.dup2(target.fileno(), _STDERR)
    sys.stderr = os.fdopen(original, "w", buffering=1, encoding=sys.stderr.encoding, errors=sys.stderr.errors)


class NativeLog:
    """The supervisor's end of one worker's file."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._offset = 0
        self._tail = b""

    def pass_on(self) -> None:
        """Copies what is new to stderr, and gives its room on the disk back. Of a flood it copies the end."""
        if not self._file.exists() or (end := self._file.stat().st_size) == self._offset:
            return
        if end < self._offset:  # A child process has opened /dev/stderr anew, which empties the file.
            self._offset = 0
        start = max(self._offset, end - _MOST_BYTES_AT_ONCE)
        with self._file.open("r+b") as file:
            new = os.pread(file.fileno(), end - start, start)
            # Truncating would lose what the worker appends meanwhile.
            span = ctypes.c_int64(0), ctypes.c_int64(end)
            ctypes.CDLL(None).fallocate(file.fileno(), _PUNCH_HOLE_AND_KEEP_SIZE, *span)
        if start > self._offset:
            log.warning("Left out %s of a worker's stderr, which came too fast", size(start - self._offset))
        self._offset, self._tail = end, (self._tail + new)[-_BYTES_KEPT:]
        with contextlib.suppress(OSError):  # Whoever read the log may have gone.
            sys.stderr.buffer.write(new)
            sys.stderr.buffer.flush()

    def last_words(self) -> str:
        """The last fatal error without its backtrace, or else the last line."""
        text = self._tail.decode(errors="replace")
        errors = _FATAL_ERROR.findall(text)
        return redacted(errors[-1] if errors else text.strip().rpartition("\n")[2])
