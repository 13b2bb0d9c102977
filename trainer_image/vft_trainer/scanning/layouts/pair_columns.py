"""The columns with which a table says that one clip is preferred to another."""

from collections.abc import Collection
from dataclasses import replace

from vft.common.errors import UserError
from vft.runs.dataset_report import Problem
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.scanning import columns
from vft_trainer.scanning.layouts.cells import Cells, has_value
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.notes import escape_surrogates
from vft_trainer.scanning.layouts.printed_lists import as_list


def with_rejected(
    dataset: Dataset, index: str, clip: Listed, cells: Cells, column: str | None
) -> Listed | Problem:
    """The clip with the one to which its row prefers it. One that is not there counts as a missing clip."""
    try:
        cell = as_list(cells.row[column], f"its {column} in {cells.place}") if column else None
    except Rejected as rejection:
        return Problem(clip.media.path, escape_surrogates(str(rejection)))
    paths = list(filter(has_value, cell if isinstance(cell, list) else [cell]))
    if not paths:
        return Problem(clip.media.path, f"has no rejected clip in {cells.place}")
    if len(paths) > 1:
        return Problem(
            clip.media.path, f"has {len(paths)} rejected clips in {cells.place}; give each pair a row"
        )
    found = dataset.find(str(paths[0]), index)
    return found if isinstance(found, Problem) else replace(clip, rejected=found)


def note_unused_pair(dataset: Dataset, index: str, cells: Cells, column: str) -> None:
    """Warns a run without preferences of a column that names clips. It may also hold something else."""
    cell = cells.row[column]
    if isinstance(cell, str) and has_value(cell) and not isinstance(dataset.find(cell, index), Problem):
        dataset.notes.warn(
            cells.place,
            f"names a rejected clip in the column {column}, which is not used without train.preference",
        )


def refuse_two_preferred_clips(dataset: Dataset, index: str, present: Collection[str]) -> None:
    """Beside `chosen`, a column `video` may be the clip, or something that both clips were made from."""
    ignored = set(map(columns.normalised_name, dataset.data.ignore_columns or ()))
    plain, preferred = (
        next((name for name in names if name in present and name not in ignored), None)
        for names in (columns.VIDEOS, columns.PREFERRED)
    )
    if plain and preferred and not dataset.data.video_column:
        raise UserError(
            f"{index} has the columns {plain} and {preferred}, and either may list the preferred clips;"
            " set data.videoColumn to the one that does"
        )
