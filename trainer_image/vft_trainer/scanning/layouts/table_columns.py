"""Which of a table's columns means what."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from vft.runs.cache_scheme import LOSS_MASK
from vft.spec.resolved_data import DataSet
from vft_trainer.families.tasks.base import CONTROL_MASK, CONTROL_VIDEO, REFERENCE, Role
from vft_trainer.scanning import columns
from vft_trainer.scanning.columns import first_column, normalised_name
from vft_trainer.scanning.layouts import prepared
from vft_trainer.scanning.layouts.cells import has_value

_Cells = Mapping[str, object]


@dataclass(frozen=True)
class Columns:
    """The columns of a row that are used, by their meanings."""

    video: str | None
    rejected: str | None
    """The column of the clip to which the row prefers its own. Only `train.preference` uses it."""
    caption: str | None
    caption_file: str | None
    conditions: Mapping[str, Sequence[str]]
    """By their roles' kind."""
    start: str | None
    end: str | None
    duration: str | None
    repeats: str | None
    weight: str | None
    inverted_kinds: frozenset[str]
    """The kinds of the masks in which black marks what is learned."""
    unknown: Sequence[str]
    """The columns that have no meaning, and that `data.ignoreColumns` does not name."""

    @property
    def kind_of_ltx_mask(self) -> str | None:
        """What the column `video_mask` is used as, if it is used."""
        return next((kind for kind, names in self.conditions.items() if columns.LTX_MASK in names), None)

    def names(self) -> set[str | None]:
        numbers = (self.start, self.end, self.duration, self.repeats, self.weight)
        return {self.video, self.caption, self.caption_file, *numbers}.union(*self.conditions.values())


class KnownNames:
    """The names that each column may have, under a set's settings."""

    def __init__(self, data: DataSet, roles: Sequence[Role], *, may_be_for_ltx: bool) -> None:
        """`may_be_for_ltx` says whether the table has the LTX trainer's name, and the run its model."""
        self._ltx_videos = {columns.LTX_VIDEO, "video"} if may_be_for_ltx else {columns.LTX_VIDEO}
        self._ignored = set(map(normalised_name, data.ignore_columns or ()))

        def usual(names: Iterable[str]) -> tuple[str, ...]:
            return tuple(name for name in names if name not in self._ignored)

        def given(name: str | None) -> tuple[str, ...]:
            return (normalised_name(name),) if name else ()

        self.videos = given(data.video_column) or usual((*columns.VIDEOS, *columns.PICTURES))
        self.preferred = () if data.video_column else usual(columns.PREFERRED)
        self.rejected = tuple(name for name in usual(columns.REJECTED) if name not in self.videos)
        self._videos_of_pairs = given(data.video_column) or usual(
            (*columns.VIDEOS, *columns.PREFERRED, *columns.PICTURES)
        )
        self._rejected_names = frozenset(self.rejected)
        self._video_ids = () if data.video_column else usual(columns.VIDEO_IDS)
        self.filters = {normalised_name(limits.column) for limits in data.filters or ()}
        self.captions = given(data.caption_column) or usual(columns.CAPTIONS)
        self._caption_files = () if data.caption_column else usual(columns.CAPTION_FILES)
        self.any_captions = {*self.captions, *self._caption_files}
        self._conditions = {kind: usual(names) for kind, names in _names_by_kind(roles).items()}
        self._single_files = {
            name for kind, names in self._conditions.items() if kind != REFERENCE for name in names
        }
        self._numbered_references = {
            name: usual(
                f"{name}_{n:0{digits}}" for n in range(columns.MOST_NUMBERED) for digits in (1, 2, 3, 4)
            )
            for name in self._conditions.get(REFERENCE, ())
        }
        self._window_starts = usual([columns.WINDOW_START])
        self.starts, self.ends, self._durations, self.segment_lists = (
            usual(names if data.segments else ())
            for names in (columns.STARTS, columns.ENDS, columns.DURATIONS, columns.SEGMENT_LISTS)
        )
        self._repeats = usual(columns.REPEATS)
        self._weights = usual(columns.WEIGHTS)
        numbers = (*self.filters, *self.ends, *self._durations, *self._repeats, *self._weights)
        self.for_each_segment = {*self.any_captions, *self._single_files, *numbers}
        """The columns that may have a list with an item for each segment of their row."""

    def all(self) -> set[str]:
        others = {
            *self.videos,
            *self.preferred,
            *self.rejected,
            *self._video_ids,
            *self.for_each_segment,
            *self._window_starts,
            *self.starts,
            *self.segment_lists,
            *prepared.COLUMNS,
            *prepared.FURTHER_CAPTIONS,
        }
        return others.union(*self._conditions.values(), *self._numbered_references.values())

    def video_column(self, row: _Cells) -> str | None:
        videos = self.videos if self._rejected_names.isdisjoint(row) else self._videos_of_pairs
        if column := next((name for name in videos if row.get(name) not in (None, "")), None):
            return column
        has_only_an_id = first_column(row, self.segment_lists) and not first_column(row, self.videos)
        return first_column(row, self._video_ids) if has_only_an_id else None

    def shape_of(self, row: _Cells) -> tuple[object, ...]:
        """Rows that agree in this have the same `Columns`."""
        files = (row.keys() & self._single_files) | self._rejected_names.intersection(row)
        filled = frozenset(name for name in files if has_value(row[name]))
        return self.video_column(row), filled, *row

    def of(self, row: _Cells) -> Columns:
        video = self.video_column(row)
        start = first_column(row, self.starts)
        end = first_column(row, self.ends)
        # A `clip_path` is a window that has been cut out already.
        window_start = None if video == "clip_path" else first_column(row, self._window_starts)
        conditions = self._condition_columns(row, video)
        is_for_inpainting = columns.LTX_MASK in conditions.get(CONTROL_MASK, ())
        is_for_ltx = is_for_inpainting or not self._ltx_videos.isdisjoint(row)
        inverted = {columns.INVERTED_MASK, columns.LTX_MASK} if is_for_ltx else {columns.INVERTED_MASK}
        accounted_for = self.all() | self._ignored
        return Columns(
            video=video,
            rejected=next((name for name in self.rejected if has_value(row.get(name))), None),
            caption=first_column(row, self.captions),
            caption_file=first_column(row, self._caption_files),
            conditions=conditions,
            start=start or window_start,
            end=end,
            duration=first_column(row, self._durations) if start and not end else None,
            repeats=first_column(row, self._repeats),
            weight=first_column(row, self._weights),
            inverted_kinds=frozenset(
                kind
                for kind, names in conditions.items()
                if any(name in inverted and has_value(row[name]) for name in names)
            ),
            unknown=[name for name in row if name and name not in accounted_for],
        )

    def _condition_columns(self, row: _Cells, video: str | None) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        free = row.keys() - {video}
        for kind, names in self._conditions.items():
            # Where tables were joined, each row fills one of several columns of a kind.
            filled = [] if kind == REFERENCE else [name for name in names if has_value(row.get(name))]
            for name in (*filled, *names):
                numbered = self._numbered_references.get(name, ()) if kind == REFERENCE else ()
                if present := [column for column in (name, *numbered) if column in free]:
                    found[kind] = present
                    free -= set(present)
                    break
        return found


def _names_by_kind(roles: Sequence[Role]) -> dict[str, tuple[str, ...]]:
    """The columns that list the files of each kind that these roles take."""
    names = {role.kind: columns.CONDITIONS.get(role.kind, ()) for role in roles}
    if CONTROL_VIDEO in names and REFERENCE not in names:
        names[CONTROL_VIDEO] += columns.REFERENCE_VIDEOS
    if any(role.kind == CONTROL_MASK and role.marks_what_is_learned for role in roles):
        names[CONTROL_MASK] += (columns.LTX_MASK,)  # Inpainting is what the LTX trainer has it for.
        if LOSS_MASK in names:
            names[LOSS_MASK] = tuple(name for name in names[LOSS_MASK] if name != columns.LTX_MASK)
    return names
