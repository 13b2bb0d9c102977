import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from vft.errors import UserError


class Missing(UserError):
    """The store works, and has no such file."""


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    size: int
    identity: str | None = None
    """What `Store.identity` would answer, where a listing tells it for free."""


class Store(ABC):
    """Files under one root, named by keys with forward slashes. A write is seen whole or not at all."""

    @abstractmethod
    def url(self, key: str = "") -> str: ...

    @abstractmethod
    def list(self, folder: str = "") -> Iterator[Entry]:
        """Every file below `folder`, in no particular order."""

    @abstractmethod
    def identity(self, key: str) -> str:
        """A string that changes whenever the content does."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def open(self, key: str) -> BinaryIO:
        """A seekable reader that fetches only what is read."""

    @abstractmethod
    def download(self, key: str, target: Path) -> None: ...

    @abstractmethod
    def write(self, key: str, data: bytes) -> None: ...

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Writes unless the key exists, and says whether it did. Of racing writers exactly one wins."""

    @abstractmethod
    def upload(self, key: str, source: Path) -> None: ...

    @abstractmethod
    def delete(self, key: str) -> None:
        """Does nothing if there is no such file."""

    @abstractmethod
    def discard_unfinished(self, folder: str, chosen: Callable[[str], bool]) -> None:
        """Frees what killed writers left below `folder`, for the keys that are chosen."""

    def local_path(self, key: str) -> Path | None:
        """Where the file can be used without copying it, if anywhere."""
        return None

    def check_writable(self) -> None:
        key = f".write-check-{uuid.uuid4().hex}"
        self.create(key, b"")
        self.delete(key)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
