"""A file of a dataset, on its own or inside a tar shard, and reading no more of it than is needed."""

import collections
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, TypeVar

from vft.errors import Stale
from vft.spec import Bucket
from vft.spec.resolved import Data
from vft.store import Entry, Missing, Store
from vft_trainer.data import pictures, video
from vft_trainer.data.footage import Footage, Pixels, Rejected
from vft_trainer.data.isolation import LostDecoderError, isolated

T = TypeVar("T")

VIDEOS = {".avi", ".flv", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
PICTURES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}

_HEADER_BYTES, _LARGEST_READ = 1 << 19, 1 << 24


def extension(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


@dataclass(frozen=True, slots=True)
class Media:
    key: str
    stamp: str
    size: int
    identity: str = ""
    """That of the whole file at `key`, once it is known."""
    member: str = ""
    offset: int = 0

    @classmethod
    def of(cls, entry: Entry) -> "Media":
        return cls(entry.key, entry.stamp, entry.size)

    @property
    def path(self) -> str:
        return f"{self.key}/{self.member}" if self.member else self.key

    @property
    def is_picture(self) -> bool:
        return extension(self.path) in PICTURES

    @property
    def version(self) -> str:
        """What findings about it are remembered by."""
        return f"{self.stamp} {self.offset} {self.key}"


class MediaReader:
    def __init__(self, store: Store, data: Data) -> None:
        self._store, self._fps, self._seconds = store, data.fps, data.decode_timeout_seconds

    def probe(self, media: Media) -> Footage:
        excerpts = _Excerpts(self._store, media, _HEADER_BYTES)
        start = excerpts.fetch(0, 256)
        if b"ftyp" in start and b"moov" not in start:  # Its index is at the end.
            excerpts.preload(max(media.size - _HEADER_BYTES, _HEADER_BYTES))
        work = pictures.probe if media.is_picture else video.probe
        return self._isolated(work, excerpts, media)

    def decode(self, media: Media, bucket: Bucket, start: float = 0) -> Pixels | Footage:
        """Gives the true footage if it is too short, and never any content but what was scanned."""
        try:
            stamp = self._store.stat(media.key).stamp
            if stamp != media.stamp and self._store.identity(media.key, stamp) != media.identity:
                raise self._store.changed(media.key)
            at_once = _LARGEST_READ if media.size <= _LARGEST_READ or not start else _HEADER_BYTES
            excerpts = _Excerpts(self._store, replace(media, stamp=stamp), at_once)
            work: Callable[[BinaryIO], Pixels | Footage] = (
                partial(pictures.decode, bucket=bucket)
                if media.is_picture
                else partial(video.decode, bucket=bucket, fps=self._fps, start=start)
            )
            return self._isolated(work, excerpts, media)
        except Missing as error:
            raise Stale(f"{self._store.url(media.key)} has gone since it was scanned") from error

    def _isolated(self, work: Callable[[BinaryIO], T], excerpts: "_Excerpts", media: Media) -> T:
        try:
            return isolated(work, excerpts.fetch, media.size, seconds=self._seconds)
        except LostDecoderError as error:
            raise LostDecoderError(f"the decoder of {media.path} {error}") from error


class _Excerpts:
    """Has the likely parts at hand before a decoder is kept waiting, and reads more with each miss."""

    def __init__(self, store: Store, media: Media, at_once: int) -> None:
        if not media.size:
            raise Rejected("is empty")
        self._store, self._media, self._at_once = store, media, at_once
        self._held: collections.deque[tuple[int, bytes]] = collections.deque(maxlen=4)
        self.preload(0)

    def preload(self, offset: int) -> None:
        media = self._media
        if (length := min(self._at_once, media.size - offset)) > 0:
            content = self._store.read_range(media.key, media.stamp, media.offset + offset, length)
            if not content:
                raise Rejected("is cut short")
            self._held.append((offset, content))

    def fetch(self, offset: int, length: int) -> bytes:
        for start, content in self._held:
            if start <= offset < start + len(content):
                return content[offset - start : offset - start + length]
        self.preload(offset)
        self._at_once = min(2 * self._at_once, _LARGEST_READ)
        return self._held[-1][1][:length]
