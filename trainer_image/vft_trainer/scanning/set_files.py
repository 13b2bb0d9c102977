"""A set's clips and what their files hold. Each file is read once, and then remembered in the cache."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from vft.runs.dataset_report import Problem
from vft.spec import Bucket
from vft.spec.resolved import ResolvedSpec
from vft.spec.resolved_data import DataSet
from vft_trainer.data.set_readers import SetReaders
from vft_trainer.decoding import media_info
from vft_trainer.decoding.audio import SoundInfo
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected
from vft_trainer.families import Family
from vft_trainer.families.tasks.base import Role
from vft_trainer.runtime.hashing import digest
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning import captions
from vft_trainer.scanning.layouts.detect import list_clips
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.printed_lists import as_list

_FINGERPRINT_BYTES = 1 << 16


@dataclass(frozen=True, slots=True)
class Header:
    footage: MediaInfo
    identity: str | None
    """Unless it is the stamp."""
    fingerprint: str | None = None
    """What tells copies of a shard's member, whose identity is its shard's: its size and its start."""
    is_coloured: bool = False
    """Whether it is a mask that has colours. Only the files that are listed as masks are searched."""

    def content_of(self, media: Media) -> str:
        """A name that the file shares with its copies."""
        return self.fingerprint or self.identity or media.stamp

    def applied_to(self, media: Media) -> Media:
        # Copies: the listing's own strings would keep its memory from being reused, 80 MB for 250,000.
        key, stamp = "".join(media.key), "".join(media.stamp)
        return replace(
            media, key=key, stamp=stamp, identity=self.identity or stamp, revision=self.footage.revision
        )


@dataclass(frozen=True, slots=True)
class SoundHeader:
    sound: SoundInfo
    identity: str
    """The identity of a listed sound file. A clip's own track needs none."""


class SetFiles:
    def __init__(
        self,
        spec: ResolvedSpec,
        data: DataSet,
        family: Family,
        workspace: Workspace,
        further_roles: Sequence[Role] = (),
    ) -> None:
        self.data = data
        self._fps = spec.data.fps
        self.dataset = Dataset(spec, data, family, workspace, further_roles)
        self._scan_cache = self.dataset.scan_cache
        self.run_trigger_word = spec.data.trigger_word
        """The word that the set has inherited, unless it gives its own or none."""
        self._readers = SetReaders(spec.data, workspace.open_store)

    def list_clips(self) -> tuple[str, list[Listed], list[Problem]]:
        """A phrase that describes the layout, its clips, and the rest of what it lists."""
        layout, found = list_clips(self.dataset)
        self.dataset.close()
        clips = [clip for clip in found if isinstance(clip, Listed)]
        return layout, clips, [problem for problem in found if isinstance(problem, Problem)]

    def captions(self, files: Sequence[Media]) -> list[str | Rejected]:
        column = self.data.caption_column
        per_line = self.data.caption_per_line
        read = functools.partial(captions.read_caption, self.dataset.store, column=column, per_line=per_line)
        topic = f"captions-{digest(column, per_line)[:8]}"
        texts = self._scan_cache.map(read, files, topic=topic, returns=str)
        return list(map(_with_lists_read, texts, files))

    def headers(self, files: Sequence[Media]) -> list[Header | Rejected]:
        topic = f"headers-{media_info.PROBE_VERSION}"
        return self._scan_cache.map(self._header, files, topic=topic, key=self._version, returns=Header)

    def mask_headers(self, files: Sequence[Media]) -> list[Header | Rejected]:
        topic = f"masks-{media_info.PROBE_VERSION}"
        return self._scan_cache.map(self._mask_header, files, topic=topic, key=self._version, returns=Header)

    def sound_headers(self, files: Sequence[tuple[Media, bool]]) -> list[SoundHeader | Rejected]:
        """Each file comes with whether it is listed as a clip's sound, and is not the clip itself."""

        def header(file: tuple[Media, bool]) -> SoundHeader:
            reader, stored = self._readers.locate(self.data, file[0])
            return SoundHeader(reader.probe_sound(stored), reader.identity(stored) if file[1] else "")

        def key(file: tuple[Media, bool]) -> str:
            return f"{file[0].version} {file[1]}"

        topic = f"sounds-{media_info.PROBE_VERSION}"
        return self._scan_cache.map(header, files, topic=topic, key=key, returns=SoundHeader)

    def decode(self, media: Media, shape: Bucket, start: float, fps: float) -> Pixels | MediaInfo:
        """A file's frames at this rate; or its true length, if it is too short."""
        reader, stored = self._readers.locate(self.data, media, fps)
        return reader.decode(stored, shape, start)

    def _version(self, media: Media) -> str:
        """The length of a frame folder depends on the rate."""
        return f"{media.version} {self._fps}" if media.is_folder else media.version

    def _mask_header(self, media: Media) -> Header:
        header = self._header(media)
        reader, stored = self._readers.locate(self.data, media)
        return replace(header, is_coloured=reader.has_colours(stored, header.footage))

    def _header(self, media: Media) -> Header:
        reader, stored = self._readers.locate(self.data, media)
        identity = reader.identity(stored)
        header = Header(reader.probe(stored), None if identity == media.stamp else identity)
        if not media.member:
            return header
        length = min(media.size, _FINGERPRINT_BYTES)
        start = self.dataset.store.read_range(media.key, media.stamp, media.offset, length)
        return replace(header, fingerprint=f"{media.size}-{hashlib.sha256(start).hexdigest()[:24]}")


def _with_lists_read(text: str | Rejected, file: Media) -> str | Rejected:
    """Scripts that write a captioner's answer to a file often leave it in the list in which it came."""
    if isinstance(text, Rejected):
        return text
    try:
        lines = (as_list(line, f"its caption in {file.path}") for line in text.split("\n"))
        read = [
            line if isinstance(line, str) else captions.normalised_captions(line, file.path) for line in lines
        ]
    except Rejected as rejection:
        return rejection
    return "\n".join(filter(None, read))
