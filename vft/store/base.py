"""The interface of a store."""

import hashlib
import io
import tempfile
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from vft.common.errors import Stale, UserError
from vft.common.ranges import ranged_file


class Missing(UserError):
    """The store works, and has no such file."""


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    size: int
    stamp: str
    """Changes whenever the file at this key does. Unlike its identity, it costs nothing to learn."""
    modified: float
    """Seconds since the epoch."""


class Store(ABC):
    """Files under one root, named by keys with forward slashes. A write is seen whole or not at all."""

    @abstractmethod
    def url(self, key: str = "") -> str: ...

    @abstractmethod
    def within(self, folder: str) -> "Store":
        """The store of one of its folders. It shares this one's connections, so it costs nothing to open."""

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Entry]:
        """Every file below `folder`, in no particular order."""

    @abstractmethod
    def folders(self, folder: str = "") -> Iterator[str]:
        """The keys of the folders directly in `folder`."""

    @abstractmethod
    def stat(self, key: str) -> Entry: ...

    @abstractmethod
    def present(self, keys: Iterable[str]) -> set[str]:
        """The given keys for which a file exists."""

    @abstractmethod
    def identity(self, key: str, stamp: str) -> str:
        """A name for the content, whatever its key."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def read_range(self, key: str, stamp: str, offset: int, length: int) -> bytes:
        """Reads part of a file. Raises Stale if the file no longer has that stamp."""

    @abstractmethod
    def download(self, key: str, target: Path) -> None: ...

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, data: bytes | Path) -> bool:
        """Writes unless the key exists, and says whether it did. Of racing writers exactly one wins."""

    @abstractmethod
    def upload(self, key: str, source: Path) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None:
        """Deletes a file, if it exists."""

    @abstractmethod
    def discard_unfinished(self, folder: str, chosen: Callable[[str], bool]) -> None:
        """Frees what killed writers left below `folder`, for the keys that are chosen."""

    def open(self, entry: Entry) -> BinaryIO:
        return ranged_file(partial(self.read_range, entry.key, entry.stamp), entry.size)

    def changed(self, key: str) -> Stale:
        return Stale(f"{self.url(key)} has changed since it was scanned")

    def link(self, key: str, seconds: int) -> str:
        """A URL that a browser opens without credentials."""
        return Path(self.url(key)).as_uri()

    def local_path(self, key: str) -> Path | None:
        """Where the file can be used without copying it, if anywhere."""
        return None

    def is_link(self, key: str) -> bool:
        """Whether this very file or folder is a symbolic link."""
        return False

    def link_or_download(self, key: str, target: Path) -> None:
        if local := self.local_path(key):
            target.symlink_to(local)
        else:
            self.download(key, target)

    def copy_from(self, source: "Store", key: str) -> None:
        """Copies another store's file to the same key here."""
        with tempfile.TemporaryDirectory() as folder:
            source.link_or_download(key, Path(folder, "file"))
            self.upload(key, Path(folder, "file"))

    def check_writable(self) -> bool:
        """Raises if the store is not writable, and tells whether it honours conditional writes."""
        key = f".write-check-{uuid.uuid4().hex}"
        self.create(key, b"")
        overwrites = self.create(key, b"")
        self.delete(key)
        return not overwrites


def no_conditional_writes_warning(store: Store) -> str:
    return (
        f"the store of {store.url()} ignores If-None-Match, so two attempts could overwrite each other's"
        " checkpoints; upgrade it, or use another"
    )


def opened(data: bytes | Path) -> BinaryIO:
    return data.open("rb") if isinstance(data, Path) else io.BytesIO(data)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def exists(store: Store, key: str) -> bool:
    """Whether there is such a file. Unlike `Store.present`, it lists no folder."""
    try:
        store.stat(key)
    except Missing:
        return False
    return True
