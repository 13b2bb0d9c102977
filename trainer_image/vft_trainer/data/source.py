"""What a set's source names: a folder, or one file in it."""

import posixpath

from vft.spec.resolved_data import DataSet
from vft.store import absolute
from vft_trainer.decoding.media import VIDEOS, extension

TABLES = {".csv", ".json", ".jsonl", ".parquet", ".tsv"}


def split_source(source: str) -> tuple[str, str | None]:
    """The folder, and the name of the one file in it that `data.source` names, if it does."""
    folder, name = posixpath.split(source)
    if extension(name) in TABLES | VIDEOS | {".tar", ".txt"} and folder != "s3:":
        return folder or ".", name
    return source, None


def media_root(data: DataSet) -> str:
    """The location at which the keys of a set's files start."""
    return data.video_root or split_source(data.source)[0]


def mask_folder(data: DataSet) -> str | None:
    """The way from the set's root to `data.maskFolder`. It starts with `..` if that lies outside."""
    folder, root = data.mask_folder, absolute(media_root(data))
    if not folder:
        return None
    if not (folder.startswith(("/", "~")) or "://" in folder):
        return posixpath.normpath(folder.replace("\\", "/"))
    return posixpath.relpath(_as_path(absolute(folder)), _as_path(root))


def mask_root(data: DataSet) -> str:
    """The location of `data.maskFolder`."""
    path = posixpath.normpath(f"{_as_path(absolute(media_root(data)))}/{mask_folder(data) or ''}")
    return path.replace("/s3:/", "s3://", 1) if path.startswith("/s3:/") else path


def _as_path(location: str) -> str:
    return f"/s3:/{location.removeprefix('s3://')}" if location.startswith("s3://") else location
