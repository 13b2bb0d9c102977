"""A folder in the user's cache, for files that can be made again. Several processes may share it."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path

from vft.common.errors import explaining_os_errors

_SHARE_BETWEEN_TRIMS = 0.05


class DiskCache:
    """It drops the files that were used longest ago, to stay near its limit. The newest always stays."""

    def __init__(self, name: str, *, most_bytes: int) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        self._folder = home / "videofinetune" / name
        self._most_bytes = most_bytes
        self._bytes_until_trim = 0.0

    def find(self, key: object) -> bytes | None:
        """The content that is kept under a key. Two keys are the same if their `repr` is."""
        with contextlib.suppress(OSError):
            os.utime(path := self._path(key))
            return path.read_bytes() or None  # A machine that lost power may have left it empty.
        return None

    def content(self, key: object, make: Callable[[], bytes]) -> bytes:
        if found := self.find(key):
            return found
        made = make()
        self._add(key, lambda draft: draft.write_bytes(made))
        return made

    def file(self, key: object, write: Callable[[Path], object]) -> Path:
        """The file that is kept under a key. If there is none, `write` fills a new and empty one."""
        try:
            os.utime(self._path(key))
        except OSError:
            self._add(key, write)
        return self._path(key)

    def drop(self, key: object) -> None:
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        return self._folder / hashlib.sha256(ascii(key).encode()).hexdigest()

    def _add(self, key: object, write: Callable[[Path], object]) -> None:
        path = self._path(key)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with explaining_os_errors(f"cannot write to {self._folder}, which XDG_CACHE_HOME can move"):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.touch()
            try:
                write(draft)
                self._bytes_until_trim -= draft.stat().st_size
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            if self._bytes_until_trim < 0:
                self._bytes_until_trim = _SHARE_BETWEEN_TRIMS * self._most_bytes
                self._trim(sparing=path)

    def _trim(self, *, sparing: Path) -> None:
        files = []
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # Another process trims too.
                files.append((path.stat(), path))
        total = 0
        for stat, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            total += stat.st_size
            if total > self._most_bytes and path != sparing:
                path.unlink(missing_ok=True)
