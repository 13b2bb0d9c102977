"""The sidecar layout: `a/clip.mp4` has its caption in `a/clip.txt`."""

import posixpath
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from vft.store import Entry, Store
from vft_trainer.data import video
from vft_trainer.data.video import Rejected

MAX_CAPTION_BYTES = 64 * 1024


@dataclass(frozen=True)
class Clip:
    video: Entry
    caption: Entry | None


def pair_up(entries: Iterable[Entry]) -> list[Clip]:
    videos, captions = [], {}
    for entry in sorted(entries, key=lambda entry: entry.key):
        if "/." in f"/{entry.key}":  # Hidden, such as the ._clip.mp4 that macOS leaves beside each clip.
            continue
        # macOS spells accents in two parts, and a caption may have been written elsewhere.
        stem, extension = posixpath.splitext(unicodedata.normalize("NFC", entry.key))
        if extension.lower() in video.EXTENSIONS:
            videos.append((stem, entry))
        elif extension.lower() == ".txt":
            captions[stem] = entry
    return [Clip(entry, captions.get(stem)) for stem, entry in videos]


def read_caption(store: Store, clip: Clip) -> str:
    if clip.caption is None:
        raise Rejected(f"has no caption; write one in {posixpath.splitext(clip.video.key)[0]}.txt")
    name = clip.caption.key
    if clip.caption.size > MAX_CAPTION_BYTES:
        raise Rejected(f"has a caption, {name}, that is larger than 64 KiB")
    try:
        text = store.read(name).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        raise Rejected(
            f"has a caption, {name}, that is not UTF-8 (byte {byte:#x} in line {line}); save it so"
        ) from error
    if "\0" in text:
        raise Rejected(f"has a caption, {name}, that holds zero bytes, as UTF-16 does; save it as UTF-8")
    if caption := " ".join(text.split()):
        return caption
    raise Rejected(f"has a caption, {name}, that is empty")
