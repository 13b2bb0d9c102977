"""Decodes a window's own frames with the encoder's readers, as files that a browser shows."""

import contextlib
import functools
import io
import posixpath
from collections.abc import Iterator
from dataclasses import replace

from PIL import Image

from vft.common.errors import Stale, UserError
from vft.runs.footage_scan import FootageScan
from vft.runs.footage_windows import ListedWindow
from vft.spec.resolved_data import DataSet
from vft.store import Missing, Store
from vft.store.confined import stays_within
from vft_trainer.cache.analyses import Analyses, may_need_analysis
from vft_trainer.commands.footage.listing import SOUND, from_text, path_and_start
from vft_trainer.commands.measures import measures_between
from vft_trainer.data.buckets import Buckets, single_frame
from vft_trainer.data.example import Target
from vft_trainer.data.source import mask_folder, mask_root, media_root
from vft_trainer.decoding.media import PICTURES, VIDEOS, Media, extension
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected, frames_within
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.sampling.files import Sample, full_size

REJECTED_CLIP = "rejected"
"""The view of a pair's other clip."""

_THUMBNAIL_SIDE = 480


def thumbnail_of(scan: FootageScan, window: ListedWindow) -> bytes:
    with explaining_rejections(window):
        target = _target_of(scan, window)
        middle = target.start + target.bucket.frames // 2 / scan.run.spec.data.fps
        frames = _frames(scan, window, replace(target, start=middle, bucket=target.bucket.but(frames=1)))
    picture = Image.fromarray(frames[0])
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    picture.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()


def clip_of(scan: FootageScan, window: ListedWindow) -> bytes:
    """The window without sound."""
    with explaining_rejections(window):
        frames = _frames(scan, window, _target_of(scan, window))
    return full_size(Sample(frames), scan.run.spec.data.fps)[1]


def measures_of(scan: FootageScan, window: ListedWindow) -> dict[str, float]:
    spec = scan.run.spec
    if not may_need_analysis(_set_of(scan, window)):
        return {}
    try:
        target = _target_of(scan, window)
        media = replace(target.media, identity=_identity(scan, window, target.media))
    except (Rejected, Stale, UserError):
        return {}
    analysis = Analyses(scan.open_store(spec.storage.cache), spec.data).find(media)
    return measures_between(analysis, target, spec.data.fps)


def stamps_of(scan: FootageScan, window: ListedWindow, view: str | None) -> list[str]:
    """The present stamps of the files that a view is decoded from. Raises if the window has no such view."""
    data = _set_of(scan, window)
    if not window.example:
        if view:
            raise Missing(f"{window.name} has no view {view!r}")
        return [_dropped_file(scan, window).stamp]
    example = from_text(window.example)
    if example.target.media.is_blank:
        raise UserError(f"{window.name} is a prompt, and has no clip")
    views = {role: condition.media for role, condition in example.conditions.items()}
    sound = views.pop(SOUND, None)
    views[REJECTED_CLIP] = example.rejected.target.media if example.rejected else None
    if view and not views.get(view):
        raise Missing(f"{window.name} has no view {view!r}")

    def stamp(media: Media) -> str:
        store, key = scan.open_store(media_root(data)), media.key
        if key.startswith("../"):
            store, key = scan.open_store(mask_root(data)), key.removeprefix(f"{mask_folder(data)}/")
        if not (present := _present(store, key)):
            raise Stale(f"{store.url(key)} has gone since it was scanned")
        return present.stamp

    return [stamp(media) for media in (example.target.media, views[view] if view else sound) if media]


@contextlib.contextmanager
def explaining_rejections(window: ListedWindow) -> Iterator[None]:
    try:
        yield
    except Rejected as rejection:
        raise UserError(f"{window.name} cannot be shown: it {rejection}") from rejection


def whole(frames: Pixels | MediaInfo) -> Pixels:
    """The frames, unless the decoder has given the file's true length in their place."""
    if isinstance(frames, MediaInfo):
        raise Rejected("is shorter than its header says")
    return frames


def _frames(scan: FootageScan, window: ListedWindow, target: Target) -> Pixels:
    return whole(_reader(scan, window).decode_cropped(target.media, target.bucket, target.start, target.crop))


def _target_of(scan: FootageScan, window: ListedWindow) -> Target:
    """A window that the scan has dropped has only a name. It is shown in the bucket that suits its file."""
    if window.example:
        return from_text(window.example).target
    data, fps = _set_of(scan, window), scan.run.spec.data.fps
    media = _dropped_file(scan, window)
    start = path_and_start(window.name, data)[1]
    info = _reader(scan, window).probe(media)
    buckets = Buckets(data.buckets, fps, single_frame(data.buckets))
    try:
        bucket = buckets.choose(info, start)
    except Rejected:  # What there is of a short clip is shown.
        frames = frames_within((info.seconds or 0) - start, fps)
        bucket = buckets.choose(replace(info, seconds=None)).but(frames=max(frames, 1))
    return Target(replace(media, revision=info.revision), start, bucket, "")


def _identity(scan: FootageScan, window: ListedWindow, media: Media) -> str:
    """An example has its file's. For a dropped window, a file in a folder must be read whole."""
    return media.identity or _identity_of(scan.open_store(media_root(_set_of(scan, window))), media)


@functools.lru_cache(maxsize=256)
def _identity_of(store: Store, media: Media) -> str:
    return MediaReader(store, fps=1).identity(media)


def _dropped_file(scan: FootageScan, window: ListedWindow) -> Media:
    data = _set_of(scan, window)
    path = path_and_start(window.name, data)[0]
    is_footage = path.endswith("/") or extension(path) in VIDEOS | PICTURES
    if is_footage and (media := _present(scan.open_store(media_root(data)), path)):
        return media
    raise UserError(f"{window.name} has no file that can be shown")


def _present(store: Store, key: str) -> Media | None:
    """A file or a frame folder as it is now. A rejected row of a table may name anything, even `../a.mp4`."""
    folder = key.removesuffix("/")
    if not stays_within(folder):
        return None
    if key != folder:
        frames = [Media.of(entry) for entry in store.list(folder) if posixpath.dirname(entry.key) == folder]
        return Media.of_frames(folder, frames) if frames else None
    try:
        return Media.of(store.stat(key))
    except Missing:
        return None


def _reader(scan: FootageScan, window: ListedWindow) -> MediaReader:
    data = scan.run.spec.data
    store = scan.open_store(media_root(_set_of(scan, window)))
    return MediaReader(store, data.fps, data.decode_timeout_seconds)


def _set_of(scan: FootageScan, window: ListedWindow) -> DataSet:
    return scan.run.spec.data.all_sets[window.set_index]
