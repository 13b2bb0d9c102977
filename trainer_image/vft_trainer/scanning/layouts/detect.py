"""Tells which layout a dataset has, and reads it."""

import itertools
import posixpath
from collections.abc import Iterable

from vft.common.errors import UserError
from vft.runs.dataset_report import Problem
from vft_trainer.data.source import TABLES
from vft_trainer.decoding.media import PICTURES, VIDEOS, extension
from vft_trainer.scanning.layouts import lists, prompts, shards, sidecars, table
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.old_index import refuse_if_it_hides_files
from vft_trainer.scanning.layouts.splits import other_splits

_SETTINGS = {
    "videoRoot": {"lists", "table"},
    "stripPrefix": {"lists", "table"},
    "videoColumn": {"table"},
    "captionColumn": {"sidecars", "table", "webdataset"},
    "filters": {"table"},
    "ignoreColumns": {"table"},
    "quoting": {"table"},
}


def list_clips(dataset: Dataset) -> tuple[str, list[Listed | Problem]]:
    """A phrase that describes the layout, and its clips."""
    data = dataset.data
    if dataset.needs_no_clips and (index := prompts.find(dataset)):
        return f"prompts {index}", prompts.read(dataset, index)
    layout = _layout(dataset)
    for setting in _settings_for_reading(dataset):
        if layout not in _SETTINGS[setting] and dataset.index_files:
            raise UserError(f"data.{setting} does not apply to {data.source}, whose layout is {layout}")
    if dataset.has_pairs and layout != "table" and dataset.index_files:
        raise UserError(
            f"train.preference needs a table with the columns chosen, rejected and caption, and data.source"
            f" {data.source} is read as {layout}; set it to such a table"
        )
    found: Iterable[Listed | Problem]
    if layout == "table":
        indexes = _tables(dataset)
        layout = f"table {indexes[0]}" + (f" and {len(indexes) - 1} more" if len(indexes) > 1 else "")
        found = itertools.chain(*(table.read(dataset, index) for index in indexes))
    elif layout == "lists":
        layout, found = lists.read(dataset)
        indexes = [key for key in dataset.index_files if key.lower() in lists.USUAL_NAMES]
    elif layout == "webdataset":
        indexes = [key for key in dataset.index_files if extension(key) == ".tar"]
        found = shards.read(dataset)
    else:
        indexes, found = [], sidecars.read(dataset)
    if clips := [
        clip if isinstance(clip, Problem) else dataset.with_companions(clip, dataset.companions)
        for clip in found
    ]:
        if indexes and not _asks_for_an_index(dataset):
            refuse_if_it_hides_files(dataset, layout, indexes, clips)
        return layout, clips
    if dataset.filtered_out:
        raise UserError(f"none of the {dataset.filtered_out} rows of the {layout} passes data.filters")
    dataset.close()
    unused = dataset.notes.unused_files()
    if indexes and any(files.extension in VIDEOS | PICTURES and not files.ours for files in unused):
        raise UserError(
            f"data.source {data.source} is read as {layout}, which lists none of the clips in its folder;"
            " add them to it, or set data.layout to sidecars"
        )
    others = ", ".join(f"{group.count} like {group.example}" for group in unused[:3])
    raise UserError(
        f"data.source {data.source} does not exist or holds no clips (read as {layout})"
        + (f"; it has {others}, and clips end in {' '.join(sorted(VIDEOS | PICTURES))}" if others else "")
    )


def _settings_for_reading(dataset: Dataset) -> list[str]:
    """The settings that are set and suit only some layouts. Filters on a window's measures suit all."""
    data = dataset.data
    written = data.to_dict().keys() - (["filters"] if dataset.measured_filters == data.filters else [])
    return [setting for setting in _SETTINGS if setting in written]


def _asks_for_an_index(dataset: Dataset) -> bool:
    """A setting that sidecars would refuse says as clearly as data.layout that an index is meant."""
    return (
        dataset.data.layout != "auto"
        or bool(dataset.named)
        or any("sidecars" not in _SETTINGS[setting] for setting in _settings_for_reading(dataset))
    )


def _layout(dataset: Dataset) -> str:
    chosen = dataset.data.layout
    if dataset.named:
        by_ending = dict.fromkeys(TABLES, "table") | {".txt": "lists", ".tar": "webdataset"}
        layout = by_ending.get(extension(dataset.named), "sidecars")
        if chosen not in {"auto", layout}:
            raise UserError(f"data.layout is {chosen}, but {dataset.named} can only be read as {layout}")
        return layout
    if chosen != "auto":
        return chosen
    if _standard_tables(dataset) or (dataset.has_pairs and _other_tables(dataset)):
        return "table"
    has_paths = lists.find(dataset, lists.VIDEO_LISTS) or lists.find(dataset, lists.PICTURE_LISTS)
    # `video.txt` may also be the caption of `video.mp4`.
    if has_paths and (lists.find(dataset, lists.CAPTION_LISTS) or not sidecars.has_captions(dataset)):
        return "lists"
    if not dataset.data.video_root and sidecars.has_captions(dataset):
        return "sidecars"
    if any(extension(key) == ".tar" for key in dataset.index_files):
        return "webdataset"
    return "table" if _other_tables(dataset) else "sidecars"


def _standard_tables(dataset: Dataset) -> list[str]:
    """The tables with a usual name. Hugging Face has one in each split, and only `train` is used."""
    names = {f"metadata{ending}" for ending in TABLES} | {"captions.json"}
    found = [key for key in dataset.index_files if key.rpartition("/")[2].lower() in names]
    at_the_top = [key for key in found if "/" not in key]
    splits = other_splits(found)
    in_train = [key for key in found if key.startswith("train/")]
    return at_the_top or in_train or [key for key in found if not key.startswith(splits)]


def _other_tables(dataset: Dataset) -> list[str]:
    found = [key for key in dataset.index_files if extension(key) in TABLES]
    return [key for key in found if "/" not in key] or found


def _tables(dataset: Dataset) -> list[str]:
    if dataset.named:
        return [dataset.named]
    standard = _standard_tables(dataset)
    found = standard or _other_tables(dataset)
    if not found:
        raise UserError(f"data.source {dataset.data.source} holds no table ({' '.join(sorted(TABLES))})")
    if len(found) > (len({posixpath.dirname(key) for key in standard}) or 1):
        raise UserError(
            f"data.source {dataset.data.source} holds several tables ({', '.join(found[:5])});"
            " set it to the one that lists the clips, or set data.layout"
        )
    return found
