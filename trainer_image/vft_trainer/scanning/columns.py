"""The names that indexes give their columns, in order of preference."""

import functools
import re
from collections.abc import Iterable, Mapping

from vft.runfiles import FIRST_FRAME

CAPTIONS = ("caption", "prompt", "text", "txt", "captions", "prompts", "description", "long_caption")
CAPTION_FILES = ("prompt_path", "text_path", "caption_path")
VIDEOS = (
    "clip_path",
    "video",
    "video_path",
    "file_name",
    "video_file_name",
    "filename",
    "file_path",
    "path",
    "file",
    "media_path",
)
PICTURES = ("image", "image_path", "image_file_name", "target_image")

CONDITIONS = {FIRST_FRAME: PICTURES}
"""By role: the columns of a table that list its files."""


@functools.lru_cache(maxsize=1024)
def normalised_name(name: str) -> str:
    """One spelling for `Video Path`, `video-path` and `video_path`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def by_normalised_name(record: Mapping[str, object]) -> dict[str, object]:
    return {normalised_name(name): value for name, value in record.items()}


def first_column(fields: Mapping[str, object], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in fields), None)


def first_of(fields: Mapping[str, object], names: Iterable[str]) -> object:
    """The value of the first of these columns that the row has, even if it is blank."""
    column = first_column(fields, names)
    return None if column is None else fields[column]
