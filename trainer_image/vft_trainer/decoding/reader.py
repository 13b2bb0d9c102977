"""Probes and decodes a stored file or frame folder, reading no more of it than is needed."""

import contextlib
import math
import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import BinaryIO, TypeVar

import numpy as np

from vft.common.errors import Stale
from vft.common.prefetch import prefetched
from vft.spec import Bucket
from vft.store import Missing, Store
from vft_trainer.decoding import audio, masks, pictures, video
from vft_trainer.decoding.analysis import Analysis
from vft_trainer.decoding.audio import SoundInfo, Waveform
from vft_trainer.decoding.crop import Crop
from vft_trainer.decoding.isolation import LostDecoderError, isolated
from vft_trainer.decoding.media import Media, frames_in_order
from vft_trainer.decoding.media_info import SLACK, WHITE, MediaInfo, Pixels, Rejected, UnknownFormat
from vft_trainer.decoding.range_cache import HEADER_BYTES, LARGEST_READ, RangeCache
from vft_trainer.runtime.hashing import digest

T = TypeVar("T")

_SIGNATURE_BYTES = 256
_FRAMES_AT_ONCE = 8
_MASK_SIDE = 320
_MASK_FRAMES = 32
"""So many frames of a mask, spread over its length and with that longer side, are searched for colours."""


class MediaReader:
    def __init__(self, store: Store, fps: float, timeout_seconds: float = 300) -> None:
        self._store = store
        self._fps = fps
        self._seconds = timeout_seconds

    def identity(self, media: Media) -> str:
        """A name for the content, whatever its key."""
        if media.identity:
            return media.identity
        if media.is_folder:
            return self._identity_of_frames(self._frames(media))
        return self._store.identity(media.key, media.stamp)

    def probe(self, media: Media) -> MediaInfo:
        if media.is_folder:
            return self._probe_folder(media)
        ranges, is_picture = self._header(media)
        return self._isolated(pictures.probe if is_picture else video.probe, ranges)

    def probe_sound(self, media: Media) -> SoundInfo:
        """Reads the sound's header from a video or a sound file. Pictures and frame folders have no track."""
        if media.is_folder:
            return SoundInfo()
        ranges, is_picture = self._header(media)
        return SoundInfo() if is_picture else self._isolated(audio.probe, ranges)

    def has_colours(self, mask: Media, info: MediaInfo) -> bool:
        """Whether a mask is coloured, in any part of its length. The time limit is for each minute of it."""
        scale = min(_MASK_SIDE / max(info.width, info.height), 1)
        size = Bucket(frames=1, height=math.ceil(info.height * scale), width=math.ceil(info.width * scale))
        if mask.is_folder:
            frames = self._frames(mask)
            some = frames[:: math.ceil(len(frames) / _MASK_FRAMES)]
            work = partial(pictures.decode, bucket=size, background=0)
            return any(map(masks.has_colours, self._map_frames(work, some, LARGEST_READ)))
        seconds = info.seconds or 1
        spread = MediaReader(self._store, _MASK_FRAMES / seconds, self._seconds * max(seconds / 60, 1))
        pixels = spread.decode(mask, size.but(frames=_MASK_FRAMES), background=0)
        if isinstance(pixels, MediaInfo):  # It is shorter than its header says.
            return (pixels.seconds or seconds) < seconds and self.has_colours(mask, pixels)
        return masks.has_colours(pixels)

    def decode(
        self, media: Media, bucket: Bucket, start: float = 0, *, background: int = WHITE
    ) -> Pixels | MediaInfo:
        """The bucket's frames, or a picture's one; or the true length, if it is too short.

        `background` is the grey level under transparency. Raises Stale if the media has changed.
        """
        with self._still_there(media):
            if media.is_folder:
                return self._decode_folder(media, bucket, start, background)
            ranges = self._unchanged(media, start)
            is_picture = pictures.has_signature(ranges.fetch(0, _SIGNATURE_BYTES))
            decode = pictures.decode_any if is_picture else video.decode
            work = partial(decode, bucket=bucket, fps=self._fps, start=start, background=background)
            return self._isolated(work, ranges)

    def decode_cropped(
        self, media: Media, bucket: Bucket, start: float, crop: Crop | None, *, background: int = WHITE
    ) -> Pixels | MediaInfo:
        whole = self.decode(media, crop.whole_frame(bucket) if crop else bucket, start, background=background)
        if not crop:
            return whole
        return crop.applied_to(whole) if isinstance(whole, MediaInfo) else crop.cut(whole, bucket)

    def analyze(self, media: Media, info: MediaInfo) -> Analysis:
        """Reads it once, as a stream. The time limit is for each minute of it."""
        from vft_trainer.decoding import analyzer, probes  # They import OpenCV.

        if info.still or media.is_folder:
            return analyzer.of_frames(
                self._each_frame(media, probes.probe_size(info.width, info.height)), self._fps
            )
        with self._still_there(media):
            minutes = max((info.seconds or video.MAX_HOURS * 3600) / 60, 1)
            return self._isolated(analyzer.of_video, self._unchanged(media, 0), minutes)

    def _each_frame(self, media: Media, size: Bucket) -> Iterator[Pixels]:
        with self._still_there(media):
            if media.is_folder:
                work = partial(pictures.decode, bucket=size)
                yield from (pixels[0] for pixels in self._map_frames(work, self._frames(media), LARGEST_READ))
            elif not isinstance(pixels := self.decode(media, size), MediaInfo):
                yield pixels[0]

    def decode_audio(self, media: Media, start: float, samples: int, rate: int) -> Waveform:
        """So many samples at that rate. Pictures and frame folders are silent."""
        if media.is_folder:
            return audio.silence(samples)
        with self._still_there(media):
            ranges = self._unchanged(media, start)
            if pictures.has_signature(ranges.fetch(0, _SIGNATURE_BYTES)):
                return audio.silence(samples)
            return self._isolated(partial(audio.decode, start=start, samples=samples, rate=rate), ranges)

    @contextlib.contextmanager
    def _still_there(self, media: Media) -> Iterator[None]:
        try:
            yield
        except Missing as error:
            raise Stale(f"{self._store.url(media.key)} has gone since it was scanned") from error

    def _header(self, media: Media) -> tuple[RangeCache, bool]:
        """The parts of a file that a probe needs, and whether it is a picture."""
        ranges = RangeCache(self._store, media, HEADER_BYTES)
        start = ranges.fetch(0, _SIGNATURE_BYTES)
        is_picture = pictures.has_signature(start)
        if not is_picture and b"ftyp" in start and b"moov" not in start:  # Its index is at the end.
            ranges.preload(max(media.size - HEADER_BYTES, HEADER_BYTES))
        return ranges, is_picture

    def _unchanged(self, media: Media, start: float) -> RangeCache:
        stamp = self._store.stat(media.key).stamp
        if stamp != media.stamp and self._store.identity(media.key, stamp) != media.identity:
            raise self._store.changed(media.key)
        at_once = LARGEST_READ if media.size <= LARGEST_READ or not start else HEADER_BYTES
        return RangeCache(self._store, replace(media, stamp=stamp), at_once)

    def _probe_folder(self, folder: Media) -> MediaInfo:
        """Opens only the first frame, as the probe of a video does."""
        if not (frames := self._frames(folder)):
            raise Rejected("is a folder without pictures")
        (first,) = self._map_frames(pictures.probe, frames[:1], HEADER_BYTES)
        revision = first.revision if first.revision == pictures.CORRECTED_COLOURS else 1
        if len(frames) == 1:
            return MediaInfo(first.width, first.height, still=True, revision=revision)
        return MediaInfo(first.width, first.height, len(frames) / self._fps, self._fps, revision=revision)

    def _decode_folder(
        self, folder: Media, bucket: Bucket, start: float, background: int
    ) -> Pixels | MediaInfo:
        needed = self._frames(folder)
        if len(needed) != 1:
            needed = needed[int((start + SLACK) * self._fps) :][: bucket.frames]
            if len(needed) < bucket.frames:
                return self._probe_folder(folder)
        work = partial(pictures.decode_with_size, bucket=bucket, background=background)
        pixels, sizes = zip(*self._map_frames(work, needed, LARGEST_READ), strict=True)
        for frame, size in zip(needed, sizes, strict=True):
            if size != sizes[0]:
                raise Rejected(
                    f"has frames of different sizes: {_name(needed[0])} is {sizes[0][0]}x{sizes[0][1]},"
                    f" and {_name(frame)} is {size[0]}x{size[1]}"
                )
        return np.concatenate(pixels)

    def _frames(self, folder: Media) -> list[Media]:
        """A folder's frames with their present stamps. Raises Stale if they are not those of the scan."""
        key = folder.key.rstrip("/")
        files = [Media.of(entry) for entry in self._store.list(key) if posixpath.dirname(entry.key) == key]
        frames = frames_in_order(files)
        is_untouched = Media.of_frames(key, frames).stamp == folder.stamp
        if not is_untouched and self._identity_of_frames(frames) != folder.identity:
            raise self._store.changed(key)
        return frames

    def _identity_of_frames(self, frames: Sequence[Media]) -> str:
        return f"frames:{digest([self.identity(frame) for frame in frames])}"

    def _map_frames(
        self, work: Callable[[BinaryIO], T], frames: Sequence[Media], at_once: int
    ) -> Iterator[T]:
        def read(frame: Media) -> T:
            try:
                return self._isolated(work, RangeCache(self._store, frame, at_once))
            except Rejected as rejection:  # Its type says whether the verdict lasts.
                raise type(rejection)(f"has a frame, {_name(frame)}, that {rejection}") from rejection

        return prefetched(read, frames, ahead=_FRAMES_AT_ONCE)

    def _isolated(self, work: Callable[[BinaryIO], T], ranges: RangeCache, times: float = 1) -> T:
        media = ranges.media
        try:
            return isolated(work, ranges.fetch, media.size, seconds=times * self._seconds)
        except LostDecoderError as error:
            raise LostDecoderError(f"the decoder of {media.path} {error}") from error
        except UnknownFormat as error:
            if media.is_picture:  # The content says nothing, so the suffix tells what was meant.
                raise Rejected(pictures.UNKNOWN_FORMAT) from error
            raise


def _name(frame: Media) -> str:
    return posixpath.basename(frame.key)
