"""A store in a local or mounted folder."""

import contextlib
import errno
import functools
import hashlib
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from vft.common.errors import Unavailable, UserError
from vft.common.retry import retried
from vft.store.base import Entry, Missing, Store, opened

P = ParamSpec("P")
T = TypeVar("T")

_DRAFT = re.compile(r"(?P<folder>(.*/)?)\.(?P<name>[^/]+)\.[0-9a-f]{32}\.draft")
_TRANSIENT = {
    *(errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ETIMEDOUT, errno.ENOTCONN),
    *(errno.ECONNABORTED, errno.ECONNRESET, errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETUNREACH),
}
"""What NFS, Lustre and FUSE answer while their server is away."""


def _with_retries(
    method: Callable[Concatenate["FolderStore", P], T],
) -> Callable[Concatenate["FolderStore", P], T]:
    @functools.wraps(method)
    def call(store: "FolderStore", /, *args: P.args, **kwargs: P.kwargs) -> T:
        request = functools.partial(method, store, *args, **kwargs)
        return retried(request, service="the volume", patient=store._patient)

    return call


class FolderStore(Store):
    def __init__(
        self, root: Path, *, patient: bool = True, on_retry: Callable[[], None] = lambda: None
    ) -> None:
        self._root = Path(os.path.normpath(root))
        self._patient = patient
        self._on_retry = on_retry

    def url(self, key: str = "") -> str:
        return str(self._root / key)

    def within(self, folder: str) -> "FolderStore":
        return FolderStore(self._root / folder, patient=self._patient, on_retry=self._on_retry)

    def list(self, folder: str = "") -> Iterator[Entry]:
        return self._walk(f"{folder}/" if folder else "", ancestors=frozenset())

    def folders(self, folder: str = "") -> Iterator[str]:
        _, children = self._children(f"{folder}/" if folder else "")
        return (child.removesuffix("/") for child in children if isinstance(child, str))

    @_with_retries
    def stat(self, key: str) -> Entry:
        with self._explained("read", key):
            return _entry(key, (self._root / key).stat())

    def present(self, keys: Iterable[str]) -> set[str]:
        return self._present(tuple(keys))

    @_with_retries
    def identity(self, key: str, stamp: str) -> str:
        with self._unchanged(key, stamp) as file:
            return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"

    @_with_retries
    def read(self, key: str) -> bytes:
        with self._explained("read", key):
            return (self._root / key).read_bytes()

    @_with_retries
    def read_range(self, key: str, stamp: str, offset: int, length: int) -> bytes:
        with self._unchanged(key, stamp) as file:
            file.seek(offset)
            return file.read(length)

    @_with_retries
    def download(self, key: str, target: Path) -> None:
        with target.open("wb") as copy:
            copy.writelines(self._pieces(key))

    @_with_retries
    def write(self, key: str, data: bytes) -> None:
        with self._draft(key) as draft:
            draft.write_bytes(data)
            _flushed(draft).replace(self._root / key)

    @_with_retries
    def create(self, key: str, data: bytes | Path) -> bool:
        with self._draft(key) as draft:
            with opened(data) as source, draft.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            try:
                (self._root / key).hardlink_to(_flushed(draft))
            except FileExistsError:
                return False
            return True

    @_with_retries
    def upload(self, key: str, source: Path) -> None:
        with self._draft(key) as draft:
            shutil.copyfile(source, draft)
            _flushed(draft).replace(self._root / key)

    @_with_retries
    def delete(self, key: str) -> None:
        with self._explained("delete", key):
            (self._root / key).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # As in S3, a folder ends with its last file.
            for parent in Path(key).parents[:-1]:
                (self._root / parent).rmdir()

    def discard_unfinished(self, folder: str, chosen: Callable[[str], bool]) -> None:
        for entry in tuple(self.list(folder)):
            if (key := without_draft_mark(entry.key)) != entry.key and chosen(key):
                self.delete(entry.key)

    def local_path(self, key: str) -> Path:
        return self._root / key

    @_with_retries
    def is_link(self, key: str) -> bool:
        with self._explained("read", key):
            return (self._root / key).is_symlink()

    @_with_retries
    def _present(self, keys: tuple[str, ...]) -> set[str]:
        with self._explained("list", ""):
            return {key for key in keys if (self._root / key).exists()}

    def _pieces(self, key: str) -> Iterator[bytes]:
        with self._explained("read", key), (self._root / key).open("rb") as file:
            yield from iter(functools.partial(file.read, 1 << 20), b"")

    def _walk(self, prefix: str, ancestors: frozenset[Path]) -> Iterator[Entry]:
        """Lists files. It follows links, as datasets are often put together from them, but not in circles."""
        real, children = self._children(prefix)
        for child in () if real in ancestors else children:
            if isinstance(child, Entry):
                yield child
            else:
                yield from self._walk(child, ancestors | {real})

    @_with_retries
    def _children(self, prefix: str) -> tuple[Path, Iterable[Entry | str]]:
        """Where a folder really is; and its files, and the prefixes of its folders."""
        real = Path(os.path.realpath(self._root / prefix))
        children = []
        with contextlib.suppress(Missing), self._explained("list", prefix), os.scandir(real) as items:
            children = [child for item in items if (child := _child(item, prefix + item.name))]
        return real, children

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
            raise self._failure(error, f"cannot write to {self._root}") from error

    @contextlib.contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError) as error:
            raise Missing(f"{self.url(key)} does not exist") from error
        except OSError as error:
            raise self._failure(error, f"cannot {action} {error.filename or self.url(key)}") from error

    def _failure(self, error: OSError, cannot: str) -> Unavailable | UserError:
        if error.errno not in _TRANSIENT:
            return UserError(f"{cannot}: {error.strerror}")
        self._on_retry()
        return Unavailable(f"{cannot}: {error.strerror}")


def without_draft_mark(key: str) -> str:
    """The key that a killed writer's draft was to get. Any other key is returned as it is."""
    draft = _DRAFT.fullmatch(key)
    return draft["folder"] + draft["name"] if draft else key


def _child(item: os.DirEntry[str], key: str) -> Entry | str | None:
    if item.is_dir():
        return f"{key}/"
    if item.is_file():
        with contextlib.suppress(FileNotFoundError):
            return _entry(key, item.stat())
    # A dangling link is listed, and found missing when it is read.
    return Entry(key, 0, "", 0) if item.is_symlink() else None


def _entry(key: str, stat: os.stat_result) -> Entry:
    """A file's entry. The stamp has ctime because `cp -p` and rsync set mtime."""
    return Entry(key, stat.st_size, f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}", stat.st_mtime)


def _flushed(path: Path) -> Path:
    """Syncs a file, since its name must not reach the disk before its content."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return path
