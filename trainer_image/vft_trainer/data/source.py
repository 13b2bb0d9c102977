"""What a set's source names: a folder, or one file in it."""

import posixpath

from vft.spec.resolved_data import DataSet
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
