"""Probes and decodes a stored file, reading no more of it than is needed."""

import collections
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import BinaryIO, TypeVar

from vft.errors import Stale
from vft.spec import Bucket
from vft.spec.resolved import Data
from vft.store import Missing, Store
from vft_trainer.decoding import pictures, video
from vft_trainer.decoding.isolation import LostDecoderError, isolated
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected

T = TypeVar("T")

_HEADER_BYTES = 1 << 19
_LARGEST_READ = 1 << 24


class MediaReader:
    def __init__(self, store: Store, data: Data) -> None:
        self._store = store
        self._fps = data.fps
        self._seconds = data.decode_timeout_seconds

    def probe(self, media: Media) -> MediaInfo:
        ranges = _RangeCache(self._store, media, _HEADER_BYTES)
        start = ranges.fetch(0, 256)
        if b"ftyp" in start and b"moov" not in start:  # Its index is at the end.
            ranges.preload(max(media.size - _HEADER_BYTES, _HEADER_BYTES))
        work = pictures.probe if media.is_picture else video.probe
        return self._isolated(work, ranges, media)

    def decode(self, media: Media, bucket: Bucket, start: float = 0) -> Pixels | MediaInfo:
        """The bucket's frames; or the true length, if it is too short.

        Raises Stale if the file has changed.
        """
        try:
            stamp = self._store.stat(media.key).stamp
            if stamp != media.stamp and self._store.identity(media.key, stamp) != media.identity:
                raise self._store.changed(media.key)
            at_once = _LARGEST_READ if media.size <= _LARGEST_READ or not start else _HEADER_BYTES
            ranges = _RangeCache(self._store, replace(media, stamp=stamp), at_once)
            work: Callable[[BinaryIO], Pixels | MediaInfo] = (
                partial(pictures.decode, bucket=bucket)
                if media.is_picture
                else partial(video.decode, bucket=bucket, fps=self._fps, start=start)
            )
            return self._isolated(work, ranges, media)
        except Missing as error:
            raise Stale(f"{self._store.url(media.key)} has gone since it was scanned") from error

    def _isolated(self, work: Callable[[BinaryIO], T], ranges: "_RangeCache", media: Media) -> T:
        try:
            return isolated(work, ranges.fetch, media.size, seconds=self._seconds)
        except LostDecoderError as error:
            raise LostDecoderError(f"the decoder of {media.path} {error}") from error


class _RangeCache:
    """Holds the likely parts of a file before a decoder asks for them, and reads more with each miss."""

    def __init__(self, store: Store, media: Media, at_once: int) -> None:
        if not media.size:
            raise Rejected("is empty")
        self._store = store
        self._media = media
        self._at_once = at_once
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
