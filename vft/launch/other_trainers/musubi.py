"""musubi-tuner's dataset TOML. Checked against its `dataset/config_utils.py` at commit 30c658c."""

import json
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from vft.common.errors import UserError, explaining_os_errors
from vft.common.text import NotTextError, text_lines
from vft.launch.other_trainers.conversion import (
    NOT_NEEDED,
    OUR_FRAME_RATE,
    Conversion,
    side_of,
    with_controls,
)
from vft.launch.other_trainers.table import COUNT, COUNTS, SWITCH, TEXT, Size, Table

_RESOLUTION = TypeAdapter[int | tuple[int, int]](Size | tuple[Size, Size])
"""A square's side, or a width and a height."""
_USUAL_RESOLUTION = (960, 544)
_USUAL_MAX_FRAMES = 129
_SOURCES = ("image_directory", "image_jsonl_file", "video_directory", "video_jsonl_file")
_PATH_COLUMNS = ("image_path", "video_path", "control_path")
_LONGEST_LINE = 16 << 20


def convert(top: Table) -> Conversion:
    job = Conversion("musubi-tuner", [top])
    datasets = top.tables("datasets")
    for dataset in datasets:
        dataset.defaults = top.table("general")
        _add_dataset(job, dataset)
    batches = {dataset.get("batch_size", COUNT) or 1 for dataset in datasets}
    if len(batches) == 1:
        job.set_batch(batches.pop(), passes=1)
    else:
        for dataset in datasets:
            dataset.leave_out("all sets share one train.microBatchSize", "batch_size")
    job.notes.append(
        "musubi-tuner takes the rank, the rate and the length of a run from its command line, so the job has"
        " starting values for them."
    )
    return job


def _add_dataset(job: Conversion, dataset: Table) -> None:
    key, source = next(((key, path) for key in _SOURCES if (path := dataset.path(key))), (None, ""))
    if key is None:
        raise UserError(f"{dataset.file}: {dataset.name} has none of {', '.join(_SOURCES)}")
    repeats = dataset.get("num_repeats", COUNT)
    settings: dict[str, Any] = {"source": source, "repeats": None if repeats == 1 else repeats}
    if key.endswith("directory"):
        job.reads_captions(dataset, "caption_extension")
        controls = list(filter(None, [dataset.path("control_directory")]))
        settings = with_controls(settings | {"layout": "sidecars"}, controls, dataset, "control_directory")
    elif Path(source).is_file():
        settings |= _root_of_rows(Path(source), dataset, key)
    frames = [1]
    if key.startswith("video"):
        frames = _lengths(job, dataset)
        settings |= _windows(dataset)
    job.add_sets(settings, [_shape(dataset, frames)])
    dataset.leave_out(NOT_NEEDED, "cache_directory")
    dataset.leave_out(OUR_FRAME_RATE, "source_fps")
    if dataset.get("bucket_no_upscale", SWITCH):
        dataset.leave_out("a clip that is smaller than its bucket is scaled up", "bucket_no_upscale")


def _shape(dataset: Table, frames: list[int]) -> dict[str, Any]:
    """Without `enable_bucket`, every clip is cropped to the one resolution."""
    resolution = dataset.get("resolution", _RESOLUTION) or _USUAL_RESOLUTION
    width, height = (resolution, resolution) if isinstance(resolution, int) else resolution
    if dataset.get("enable_bucket", SWITCH):
        return {"resolutions": [side_of(width, height)], "frames": frames}
    return {"buckets": [{"frames": count, "height": height, "width": width} for count in frames]}


def _lengths(job: Conversion, dataset: Table) -> list[int]:
    if dataset.get("frame_extraction", TEXT) == "full":
        return [dataset.get("max_frames", COUNT) or _USUAL_MAX_FRAMES]
    targets = dataset.get("target_frames", COUNTS) or [1]
    if len(set(targets)) > 1:
        job.notes.append(
            "A video is trained on at the longest of its set's lengths that it fills, and not at each of"
            " target_frames."
        )
    return job.lengths(dataset, "target_frames", targets)


def _windows(dataset: Table) -> dict[str, Any]:
    match dataset.get("frame_extraction", TEXT) or "head":
        case "head" | "full":
            return {"windows": "first"}
        case "chunk":
            return {"windows": "all"}
        case "uniform":
            count = dataset.get("frame_sample", COUNT) or 1
            return {"windows": "all", "maxWindows": count} if count > 1 else {"windows": "first"}
        case "slide":
            dataset.leave_out(
                "the windows follow each other without overlap, unless you set windowSeconds",
                "frame_stride" if dataset.has("frame_stride") else "frame_extraction",
            )
            return {"windows": "all"}
    raise dataset.error("frame_extraction", "must be head, chunk, slide, uniform or full")


def _root_of_rows(index: Path, dataset: Table, key: str) -> dict[str, str | None]:
    """The folder that holds all of an index's files. There a path may lead anywhere, and here it cannot."""
    folders = {posixpath.dirname(path) for path in _paths_in(index)}
    if len({posixpath.isabs(folder) for folder in folders}) != 1:
        return {}
    common = posixpath.commonpath(folders)
    if common == "/":
        return {}
    if posixpath.isabs(common):
        return {"videoRoot": common}
    # One of the files shows where the relative paths start.
    first = next(_paths_in(index))
    start = Path(dataset.located(key, first))
    for _ in Path(first).relative_to(common).parts:
        start = start.parent
    prefix = f"./{common}" if first.startswith("./") else common
    return {"videoRoot": str(start), "stripPrefix": prefix if common else None}


def _paths_in(index: Path) -> Iterator[str]:
    with explaining_os_errors(f"cannot read {index}"):
        try:
            for line in text_lines(index.open("rb"), _LONGEST_LINE):
                row = json.loads(line) if line.strip() else {}
                for column, path in row.items() if isinstance(row, dict) else ():
                    if column.startswith(_PATH_COLUMNS) and isinstance(path, str) and path:
                        yield path.replace("\\", "/")
        except (ValueError, RecursionError, NotTextError):
            return  # The scan names the line that is at fault.
