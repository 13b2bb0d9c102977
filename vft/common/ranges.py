"""A file object over ranged reads."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

Fetch = Callable[[int, int], bytes]
"""From an offset and a length to the bytes there. It may give fewer, but gives at least one."""


def ranged_file(fetch: Fetch, size: int) -> BinaryIO:
    """A seekable reader that fetches only what is read."""
    return io.BufferedReader(_Ranges(fetch, size), buffer_size=1 << 18)


class _Ranges(io.RawIOBase):
    def __init__(self, fetch: Fetch, size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        length = min(len(buffer), self._size - self._position)
        data = self._fetch(self._position, length) if length > 0 else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
