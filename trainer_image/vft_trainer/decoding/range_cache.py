"""Ranged reads of a stored file, in few requests."""

import collections

from vft.store import Store
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import Rejected

HEADER_BYTES = 1 << 19
LARGEST_READ = 1 << 24


class RangeCache:
    """Holds the likely parts of a file before a decoder asks for them, and reads more with each miss."""

    def __init__(self, store: Store, media: Media, at_once: int) -> None:
        if not media.size:
            raise Rejected("is empty")
        self._store = store
        self.media = media
        self._at_once = at_once
        self._held: collections.deque[tuple[int, bytes]] = collections.deque(maxlen=4)
        self.preload(0)

    def preload(self, offset: int) -> None:
        media = self.media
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
        self._at_once = min(2 * self._at_once, LARGEST_READ)
        return self._held[-1][1][:length]
