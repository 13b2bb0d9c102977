"""A file of a dataset, on its own or inside a tar shard."""

import posixpath
from dataclasses import dataclass

from vft.store import Entry

VIDEOS = {".avi", ".flv", ".gif", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv"}
PICTURES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}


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
        """The key under which scans remember what they found out about it."""
        return f"{self.stamp} {self.offset} {self.key}"
