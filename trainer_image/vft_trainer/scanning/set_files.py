"""A set's clips and what their files hold. Each file is read once, and then remembered in the cache."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path

from vft.dataset_report import Problem
from vft.spec.resolved import ResolvedSpec
from vft.spec.resolved_data import DataSet
from vft.store import OpenStore, absolute
from vft_trainer.cache.keys import scans_folder
from vft_trainer.decoding import media_info
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.families.tasks.base import Role
from vft_trainer.runtime.hashing import digest
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.scanning import captions
from vft_trainer.scanning.layouts.detect import list_clips
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.scan_cache import ScanCache

_FINGERPRINT_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Header:
    footage: MediaInfo
    identity: str | None
    """Unless it is the stamp."""
    fingerprint: str | None = None
    """What tells copies of a shard's member, whose identity is its shard's: its size and its start."""

    def content_of(self, media: Media) -> str:
        """A name that the file shares with its copies."""
        return self.fingerprint or self.identity or media.stamp

    def applied_to(self, media: Media) -> Media:
        # Copies: the listing's own strings would keep its memory from being reused, 80 MB for 250,000.
        key, stamp = "".join(media.key), "".join(media.stamp)
        return replace(
            media, key=key, stamp=stamp, identity=self.identity or stamp, revision=self.footage.revision
        )


class SetFiles:
    def __init__(
        self,
        spec: ResolvedSpec,
        data: DataSet,
        roles: Sequence[Role],
        open_store: OpenStore,
        scratch: Path,
        progress: ProgressReporter,
    ) -> None:
        self.data = data
        self._fps = spec.data.fps
        self._scan_cache = ScanCache(open_store(spec.storage.cache), scans_folder(data), progress)
        output = absolute(spec.storage.output)
        self.dataset = Dataset(
            data, roles, open_store, scratch, output=output, has_captioner=bool(spec.data.captioner)
        )
        self._reader = MediaReader(self.dataset.store, self._fps, spec.data.decode_timeout_seconds)

    def list_clips(self) -> tuple[str, list[Listed], list[Problem]]:
        """A phrase that describes the layout, its clips, and the rest of what it lists."""
        layout, found = list_clips(self.dataset, self._scan_cache)
        self.dataset.close()
        clips = [each for each in found if isinstance(each, Listed)]
        return layout, clips, [each for each in found if isinstance(each, Problem)]

    def captions(self, files: Sequence[Media]) -> list[str | Rejected]:
        column = self.data.caption_column
        per_line = self.data.caption_per_line
        read = partial(captions.read_caption, self.dataset.store, column=column, per_line=per_line)
        topic = f"captions-{digest(column, per_line)[:8]}"
        return self._scan_cache.map(read, files, topic=topic, key=attrgetter("version"), returns=str)

    def headers(self, files: Sequence[Media]) -> list[Header | Rejected]:
        def key(media: Media) -> str:
            """The length of a frame folder depends on the rate."""
            return f"{media.version} {self._fps}" if media.is_folder else media.version

        topic = f"headers-{media_info.PROBE_VERSION}"
        return self._scan_cache.map(self._header, files, topic=topic, key=key, returns=Header)

    def _header(self, media: Media) -> Header:
        identity = self._reader.identity(media)
        header = Header(self._reader.probe(media), None if identity == media.stamp else identity)
        if not media.member:
            return header
        length = min(media.size, _FINGERPRINT_BYTES)
        start = self.dataset.store.read_range(media.key, media.stamp, media.offset, length)
        return replace(header, fingerprint=f"{media.size}-{hashlib.sha256(start).hexdigest()[:24]}")
