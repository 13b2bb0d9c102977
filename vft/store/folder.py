import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from vft.errors import UserError
from vft.store.base import Entry, Missing, Store, sha256_of

_DRAFT = re.compile(r"(?P<folder>(.*/)?)\.(?P<name>[^/]+)\.[0-9a-f]{32}\.draft")


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.normpath(root))

    def url(self, key: str = "") -> str:
        return str(self._root / key)

    def list(self, folder: str = "") -> Iterator[Entry]:
        with self._explained("list", folder):
            yield from self._walk(self._root / folder, ancestors=frozenset())

    def identity(self, key: str) -> str:
        with self._explained("read", key):
            return f"sha256:{sha256_of(self._root / key)}"

    def read(self, key: str) -> bytes:
        with self._explained("read", key):
            return (self._root / key).read_bytes()

    def open(self, key: str) -> BinaryIO:
        with self._explained("read", key):
            return (self._root / key).open("rb")

    def download(self, key: str, target: Path) -> None:
        with self.open(key) as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy)

    def write(self, key: str, data: bytes) -> None:
        with self._draft(key) as draft:
            draft.write_bytes(data)
            _flushed(draft).replace(self._root / key)

    def create(self, key: str, data: bytes) -> bool:
        with self._draft(key) as draft:
            draft.write_bytes(data)
            try:
                (self._root / key).hardlink_to(_flushed(draft))
            except FileExistsError:
                return False
            return True

    def upload(self, key: str, source: Path) -> None:
        with self._draft(key) as draft:
            shutil.copyfile(source, draft)
            _flushed(draft).replace(self._root / key)

    def delete(self, key: str) -> None:
        with self._explained("delete", key):
            (self._root / key).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # As in S3, a folder ends with its last file.
            for parent in Path(key).parents[:-1]:
                (self._root / parent).rmdir()

    def discard_unfinished(self, folder: str, chosen: Callable[[str], bool]) -> None:
        for entry in tuple(self.list(folder)):
            if (draft := _DRAFT.fullmatch(entry.key)) and chosen(draft["folder"] + draft["name"]):
                self.delete(entry.key)

    def local_path(self, key: str) -> Path:
        return self._root / key

    def _walk(self, folder: Path, ancestors: frozenset[Path]) -> Iterator[Entry]:
        """Follows links, as datasets are often put together from them, but not in circles."""
        real = folder.resolve()
        if real in ancestors or not folder.is_dir():
            return
        for path in folder.iterdir():
            if path.is_dir():
                yield from self._walk(path, ancestors | {real})
            else:
                size = 0  # A dangling link is listed, and found missing when it is read.
                with contextlib.suppress(FileNotFoundError):
                    size = path.stat().st_size
                yield Entry(path.relative_to(self._root).as_posix(), size)

    @contextlib.contextmanager
    def _draft(self, key: str) -> Iterator[Path]:
        draft = (self._root / key).with_name(f".{Path(key).name}.{uuid.uuid4().hex}.draft")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield draft
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"cannot write to {self._root}: {error.strerror}") from error

    @contextlib.contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise Missing(f"{self.url(key)} does not exist") from error
        except OSError as error:
            raise UserError(f"cannot {action} {error.filename or self.url(key)}: {error.strerror}") from error


def _flushed(path: Path) -> Path:
    """A name must not reach the disk before its content."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path
