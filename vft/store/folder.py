import contextlib
import hashlib
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vft.errors import UserError
from vft.store.base import Entry, Missing, Store, opened

_DRAFT = re.compile(r"(?P<folder>(.*/)?)\.(?P<name>[^/]+)\.[0-9a-f]{32}\.draft")


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.normpath(root))

    def url(self, key: str = "") -> str:
        return str(self._root / key)

    def list(self, folder: str = "") -> Iterator[Entry]:
        with self._explained("list", folder):
            if (self._root / folder).is_dir():
                yield from self._walk(f"{folder}/" if folder else "", ancestors=frozenset())

    def stat(self, key: str) -> Entry:
        with self._explained("read", key):
            return _entry(key, (self._root / key).stat())

    def present(self, keys: Iterable[str]) -> set[str]:
        with self._explained("list", ""):
            return {key for key in keys if (self._root / key).exists()}

    def identity(self, key: str, stamp: str) -> str:
        with self._unchanged(key, stamp) as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"

    def read(self, key: str) -> bytes:
        with self._explained("read", key):
            return (self._root / key).read_bytes()

    def read_range(self, key: str, stamp: str, offset: int, length: int) -> bytes:
        with self._unchanged(key, stamp) as file:
            file.seek(offset)
            return file.read(length)

    def download(self, key: str, target: Path) -> None:
        with self._explained("read", key):
            source = (self._root / key).open("rb")
        with source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy)

    def write(self, key: str, data: bytes) -> None:
        with self._draft(key) as draft:
            draft.write_bytes(data)
            _flushed(draft).replace(self._root / key)

    def create(self, key: str, data: bytes | Path) -> bool:
        with self._draft(key) as draft:
            with opened(data) as source, draft.open("wb") as copy:
                shutil.copyfileobj(source, copy)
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

    def _walk(self, prefix: str, ancestors: frozenset[Path]) -> Iterator[Entry]:
        """Follows links, as datasets are often put together from them, but not in circles."""
        real = (self._root / prefix).resolve()
        if real in ancestors:
            return
        with contextlib.suppress(FileNotFoundError), os.scandir(real) as items:
            for item in items:
                if item.is_dir():
                    yield from self._walk(f"{prefix}{item.name}/", ancestors | {real})
                elif item.is_file():
                    with contextlib.suppress(FileNotFoundError):
                        yield _entry(prefix + item.name, item.stat())
                elif item.is_symlink():  # A dangling one is listed, and found missing when it is read.
                    yield Entry(prefix + item.name, 0, "", 0)

    @contextlib.contextmanager
    def _unchanged(self, key: str, stamp: str) -> Iterator[io.BufferedReader]:
        with self._explained("read", key), (self._root / key).open("rb") as file:
            yield file
            if _entry(key, os.fstat(file.fileno())).stamp != stamp:
                raise self.changed(key)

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


def _entry(key: str, stat: os.stat_result) -> Entry:
    """The stamp has ctime because `cp -p` and rsync set mtime."""
    return Entry(key, stat.st_size, f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}", stat.st_mtime)


def _flushed(path: Path) -> Path:
    """A name must not reach the disk before its content."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path
