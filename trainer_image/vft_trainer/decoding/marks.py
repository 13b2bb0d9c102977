"""The mark in each picture and video that we make, by which a scan knows it from footage, under any name."""

import posixpath
import struct
from pathlib import Path

from PIL import ExifTags, Image

from vft.store import Store, open_store
from vft_trainer.decoding.media import Media, extension

CONTACT_SHEET, SAMPLE = "a contact sheet", "a sample"

_BYTES_READ = 4096
_MARKED_AT_THE_END = {".mp4", ".webp"}
_MARKED_AT_THE_START = {".png", ".jpg", ".jpeg", ".jfif", ".avif", ".tif", ".tiff"}
_UNMARKED = {
    "contact-sheet.png": (CONTACT_SHEET, (b"IHDR" + struct.pack(">I", 1280), b"\x08\x02\0\0\0")),
    "sample.mp4": (SAMPLE, (b"x264", b" mbtree=0 crf=16.0 ")),
}
"""Files that were made without a mark are known by their default name together with how they were encoded."""


def exif(kind: str) -> bytes:
    """The mark for a picture."""
    tags = Image.Exif()
    tags[ExifTags.Base.Software] = _text(kind).decode()
    return tags.tobytes()


def mp4_box(kind: str) -> bytes:
    """The mark for a video's end. Players skip it, and unlike a tag it is not copied into an edited video."""
    return struct.pack(">I4s", 8 + len(_text(kind)), b"free") + _text(kind)


def may_have_one(file: Media) -> bool:
    return bool(file.size) and extension(file.key) in _MARKED_AT_THE_END | _MARKED_AT_THE_START


def read_mark(store: Store, file: Media) -> str:
    """The kind of our files that this one is, or nothing."""

    def read(offset: int) -> bytes:
        return store.read_range(file.key, file.stamp, offset, min(file.size, _BYTES_READ))

    part = read(max(file.size - _BYTES_READ, 0) if extension(file.key) in _MARKED_AT_THE_END else 0)
    for kind in (CONTACT_SHEET, SAMPLE):
        if _text(kind) in part:
            return kind
    if usual := _UNMARKED.get(posixpath.basename(file.key)):
        kind, signs = usual
        head = read(0)
        return kind if all(sign in head for sign in signs) else ""
    return ""


def is_someone_elses(file: Path, kind: str) -> bool:
    """Whether writing one of our files of this kind there would overwrite anything but another such file."""
    if not (file.is_file() and file.stat().st_size):
        return False
    folder = open_store(str(file.parent))
    return read_mark(folder, Media.of(folder.stat(file.name))) != kind


def _text(kind: str) -> bytes:
    return f"VideoFinetune made this as {kind}".encode()
