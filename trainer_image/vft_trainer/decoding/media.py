"""A file of a dataset, on its own or inside a tar shard; or a folder of a video's frames."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

from vft.store import Entry
from vft_trainer.runtime.hashing import short_digest

# Suffixes decide only what is listed. How a file is read depends on its content.
VIDEOS = {
    *(".3gp", ".avi", ".flv", ".gif", ".h264", ".hevc", ".m2ts", ".m2v", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ts", ".vob", ".webm", ".wmv"),
}
PICTURES = {".avif", ".bmp", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
SOUNDS = {
    *(".aac", ".ac3", ".aif", ".aiff", ".caf", ".eac3", ".flac", ".m4a", ".mka", ".mp3", ".oga", ".ogg"),
    *(".opus", ".w64", ".wav", ".wma"),
}
_BLANK = "blank"


def extension(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


@dataclass(frozen=True, slots=True)
class Media:
    key: str
    stamp: str
    size: int
    identity: str = ""
    """The identity of the whole file at `key`, once it is known."""
    member: str = ""
    offset: int = 0
    revision: int = 1
    """The revision in the file's MediaInfo, once it is known."""

    @classmethod
    def of(cls, entry: Entry) -> "Media":
        return cls(entry.key, entry.stamp, entry.size)

    @classmethod
    def of_frames(cls, folder: str, files: Iterable["Media"]) -> "Media":
        """A frame folder, given the files directly in it."""
        frames = frames_in_order(files)
        stamp = short_digest([(posixpath.basename(frame.key), frame.stamp) for frame in frames])
        return cls(f"{folder.rstrip('/')}/", stamp, sum(frame.size for frame in frames))

    @classmethod
    def blank(cls, place: str) -> "Media":
        """A grey and silent clip that is in no file, for the prompt that a dataset has in this place."""
        return cls(place, _BLANK, 0, _BLANK)

    @property
    def is_blank(self) -> bool:
        return self.identity == _BLANK

    @property
    def is_folder(self) -> bool:
        return self.key.endswith("/")

    @property
    def path(self) -> str:
        return f"{self.key}/{self.member}" if self.member else self.key

    @property
    def is_picture(self) -> bool:
        return extension(self.path) in PICTURES

    @property
    def version(self) -> str:
        """The key under which scans remember what they found out about it."""
        return f"{self.stamp} {self.offset} {self.key}"


def frames_in_order(files: Iterable[Media]) -> list[Media]:
    """The pictures among a folder's files, in natural order: 2.png comes before 10.png."""

    def place(frame: Media) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", posixpath.splitext(frame.key)[0].casefold())
        return [int(part) if odd % 2 else part for odd, part in enumerate(parts)], frame.key

    visible = (file for file in files if not posixpath.basename(file.key).startswith("."))
    return sorted((file for file in visible if file.is_picture), key=place)
