"""The table layout: each row names a clip and gives its caption."""

import itertools
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from vft.common.errors import UserError
from vft.runs.cache_scheme import LOSS_MASK
from vft.runs.dataset_report import Problem
from vft.spec.data import Filter
from vft_trainer.decoding.analysis import MEASURES
from vft_trainer.decoding.media import Media, extension
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.families.tasks.base import AUDIO, CONTROL_MASK, REFERENCE
from vft_trainer.scanning import columns
from vft_trainer.scanning.captions import normalised_captions
from vft_trainer.scanning.columns import first_column, normalised_name
from vft_trainer.scanning.layouts import pair_columns, prepared
from vft_trainer.scanning.layouts.cells import Cells, has_value
from vft_trainer.scanning.layouts.delimited import SURPLUS
from vft_trainer.scanning.layouts.files import ENDINGS, SOUND_ENDINGS, Dataset, Listed
from vft_trainer.scanning.layouts.lines import Row
from vft_trainer.scanning.layouts.notes import Notes, escape_surrogates
from vft_trainer.scanning.layouts.printed_lists import as_list
from vft_trainer.scanning.layouts.rows import has_header, has_semicolons, rows_of
from vft_trainer.scanning.layouts.segment_lists import SegmentLists, refuse_unknown_segments
from vft_trainer.scanning.layouts.table_columns import Columns, KnownNames
from vft_trainer.scanning.segments import Position, Segment

_NAMED_FOR_CAPTIONS = re.compile(r"caption|prompt|description|(?<![a-z])text(?![a-z])")
_WORDS_IN_A_SENTENCE = 4


def read(dataset: Dataset, index: str) -> Iterator[Listed | Problem]:
    data = dataset.data
    known = KnownNames(data, dataset.roles, may_be_for_ltx=dataset.is_for_ltx_2 and _has_ltx_name(index))
    paths = set(known.videos)
    required = {"of paths; set data.videoColumn, or data.layout if it is no index": paths}
    if dataset.has_pairs:
        required["of rejected clips, which train.preference needs; name it rejected"] = set(known.rejected)
    if data.caption_column or (data.fallback_caption is None and not dataset.has_captioner):
        required["of captions; set data.captionColumn"] = known.any_captions

    segment_lists = SegmentLists(known)
    shapes: dict[tuple[object, ...], Columns] = {}  # Rows alike in their columns are looked at once.
    present: dict[str, None] = {}
    likely_captions: dict[str, None] = {}
    with dataset.local_copy(index) as path:
        filters = _take_filters(dataset, rows_of(path, index, known.all(), Notes(), data.quoting), index)
        names = (normalised_name(limits.column) for limits in filters)
        required = {f"{name}, which data.filters names": {name} for name in names} | required
        semicolons = has_semicolons(path, index, known.all())
        rows = rows_of(path, index, known.all(), dataset.notes, data.quoting)
        for found in _segments(rows, known, segment_lists):
            if isinstance(found, Problem):
                yield found
                continue
            place, row = found
            if (used := shapes.get(shape := known.shape_of(row))) is None:
                used = known.of(row)
                paths.update(filter(None, [used.video]))
                if first_column(row, known.rejected):
                    paths.update(known.preferred)
                if dataset.has_pairs:
                    pair_columns.refuse_two_preferred_clips(dataset, index, row)
                if not shapes and has_header(index):
                    _require(required, row.keys(), index)
                shapes[shape] = used
                present |= dict.fromkeys(row)
                likely_captions |= dict.fromkeys(
                    name for name in used.unknown if _may_caption(name, row[name])
                )
            if clip := _clip(dataset, index, Cells(row, place, semicolons), used, filters):
                yield clip
            else:
                dataset.filtered_out += 1
    if not present:
        return
    _require(required, present, index)
    _say_how_masks_are_read(dataset, index, shapes.values())
    meant = {SURPLUS, columns.WINDOW_START, *known.filters, *segment_lists.used}
    if dataset.has_pairs:
        meant.update(used.rejected for used in shapes.values() if used.rejected)
    if prepared.SHAPE in present:
        meant |= {*prepared.COLUMNS, *prepared.FURTHER_CAPTIONS, *MEASURES}
    used_names = {name for used in shapes.values() for name in used.names()}
    unused = [escape_surrogates(name) for name in present if name not in meant | used_names]
    dataset.notes.unused_columns |= dict.fromkeys(unused)
    if unused and not present.keys() & known.any_captions:
        _doubt_the_lack_of_captions(dataset, index, unused, likely_captions)


def _segments(rows: Iterator[Row], known: KnownNames, lists: SegmentLists) -> Iterator[Row | Problem]:
    """The rows, with one for each segment where a row lists several."""
    for place, row in rows:
        if prepared.SHAPE in row:
            yield place, prepared.with_plain_text(row)
            continue
        try:
            yield from [(place, row)] if SURPLUS in row else lists.rows_of(place, row)
        except Rejected as rejection:
            path = str(row[column]) if (column := known.video_column(row)) else place
            yield Problem(escape_surrogates(path), escape_surrogates(str(rejection)))


def _may_caption(column: str, cell: object) -> bool:
    words = re.findall(r"[^\W\d_]+", cell) if isinstance(cell, str) else []
    is_a_sentence = isinstance(cell, str) and min(len(words), len(cell.split())) >= _WORDS_IN_A_SENTENCE
    may_be_text = bool(words) or cell in (None, "") or isinstance(cell, list)
    return is_a_sentence or (may_be_text and bool(_NAMED_FOR_CAPTIONS.search(column)))


def _doubt_the_lack_of_captions(
    dataset: Dataset, index: str, unused: Sequence[str], likely: Collection[str]
) -> None:
    """Refuses a table that seems to have captions under another name, and warns of any other."""
    stand_in = "generated ones" if dataset.has_captioner else "data.fallbackCaption"
    if likely:
        raise UserError(
            f"{index} has no known column of captions, so all its clips would get {stand_in}, though"
            f" {escape_surrogates(', '.join(likely))[:300]} may have some; set data.captionColumn to use"
            " one, or name them in data.ignoreColumns"
        )
    dataset.notes.warn(
        index,
        f"has no column of captions, so all its clips get {stand_in};"
        f" set data.captionColumn if one of these has them: {', '.join(unused)[:300]}",
    )


def _has_ltx_name(index: str) -> bool:
    """Whether the table is called as the LTX trainer's scripts and guides call theirs."""
    return posixpath.basename(index).lower().startswith("dataset.")


def _say_how_masks_are_read(dataset: Dataset, index: str, shapes: Collection[Columns]) -> None:
    """`video_mask` means one thing to the LTX trainer, and the opposite in any other table."""
    inversions = {LOSS_MASK in used.inverted_kinds for used in shapes if used.kind_of_ltx_mask == LOSS_MASK}
    if any(used.kind_of_ltx_mask == CONTROL_MASK for used in shapes):
        remark = (
            f"the {columns.LTX_MASK} of {index} is read as the LTX trainer reads it: white is kept, and black"
            " is made anew; for the reverse, rename the column to control_mask"
        )
        dataset.remarks[escape_surrogates(remark)] = None
    elif True in inversions:
        remark = (
            f"{index} is read as a table of the LTX trainer's, so its {columns.LTX_MASK} is inverted:"
            " black counts in the loss, and white does not; for the reverse, rename the column to mask"
        )
        dataset.remarks[escape_surrogates(remark)] = None
    elif inversions and _has_ltx_name(index):
        dataset.notes.warn(
            index,
            f"has a {columns.LTX_MASK} in which white counts in the loss; if it was made for the LTX trainer,"
            f" in which black does, rename the column to {columns.INVERTED_MASK}, and else to mask",
        )


def _take_filters(dataset: Dataset, rows: Iterator[Row], index: str) -> list[Filter]:
    """The filters that are for this table's rows: all but those on a measure that it has no column for."""
    lacking = dataset.measured_filters
    for _, row in itertools.islice(rows, (1 if has_header(index) else None) if lacking else 0):
        if not (lacking := [limits for limits in lacking if normalised_name(limits.column) not in row]):
            break
    dataset.measured_filters = lacking
    return [limits for limits in dataset.data.filters or () if limits not in lacking]


def _clip(
    dataset: Dataset, index: str, cells: Cells, used: Columns, filters: Sequence[Filter]
) -> Listed | Problem | None:
    """None for a row that a filter, or its own repeats or weight of 0, leaves out."""
    row = cells.row
    video = row[used.video] if used.video else None
    if not isinstance(video, str) or not video.strip():
        return Problem(cells.place, "names no file")
    if SURPLUS in row:
        reason = f"has more cells than the header in {cells.place}; put quotation marks around its caption"
        return Problem(escape_surrogates(video), reason)
    if prepared.SHAPE in row:  # A picture has no motion, and a row that a user has added has no measures.
        filters = [limits for limits in filters if row.get(normalised_name(limits.column)) not in {None, ""}]
    if not all(map(cells.passes, filters)):
        return None
    try:
        caption = as_list(used.caption and row[used.caption], f"its caption in {cells.place}")
        if isinstance(caption, list) and dataset.data.segments and not used.start:
            refuse_unknown_segments(caption, {name: row[name] for name in used.unknown}, cells.place)
        files = {
            kind: [path for name in names for path in _paths(row[name], f"its {name} in {cells.place}")]
            for kind, names in used.conditions.items()
        }
    except Rejected as rejection:
        return Problem(escape_surrogates(video), escape_surrogates(str(rejection)))
    if prepared.SHAPE in row:
        caption = prepared.captions_of(row, caption)
    caption_file = used.caption_file and row[used.caption_file]
    clip = listed(dataset, index, cells.place, video, caption, files, caption_file=caption_file)
    if isinstance(clip, Listed) and dataset.has_pairs:
        clip = pair_columns.with_rejected(dataset, index, clip, cells, used.rejected)
    elif used.rejected and not dataset.has_pairs:
        pair_columns.note_unused_pair(dataset, index, cells, used.rejected)
    if isinstance(clip, Listed) and used.inverted_kinds:
        kinds = (role.kind for role, _ in clip.conditions)
        clip = replace(clip, inverted_kinds=tuple(kind for kind in kinds if kind in used.inverted_kinds))
    if isinstance(clip, Problem) or not (
        used.start or used.end or used.repeats or used.weight or prepared.SHAPE in row
    ):
        return clip
    try:
        window = prepared.window_of(row, cells.place) if prepared.SHAPE in row else None
        segment = (
            Segment(Position(window.start)) if window else cells.segment(used.start, used.end, used.duration)
        )
        clip = replace(
            clip,
            window=window,
            segment=segment,
            repeats=cells.repeats(used.repeats),
            weight=cells.weight(used.weight),
        )
    except Rejected as rejection:
        return Problem(clip.media.path, escape_surrogates(str(rejection)))
    return clip if clip.repeats and clip.weight else None


def listed(
    dataset: Dataset,
    index: str,
    place: str,
    video: str,
    caption: object,
    conditions: Mapping[str, Sequence[object]],
    *,
    caption_file: object = None,
) -> Listed | Problem:
    def find(path: object, what: str, endings: Sequence[str] = ENDINGS) -> Media:
        if isinstance(found := dataset.find(str(path), index, endings), Problem):
            is_no_path = not extension(found.path) or (
                endings == SOUND_ENDINGS and extension(found.path) not in endings
            )
            remedy = "; if its column means something else, name it in data.ignoreColumns"
            raise Rejected(f"has a {what}, {found.path}, that {found.reason}{remedy if is_no_path else ''}")
        return found

    def find_all(kind: str, paths: Sequence[object]) -> list[Media]:
        noun = (
            "sound file" if kind == AUDIO else next(role.noun for role in dataset.roles if role.kind == kind)
        )
        if len(paths) > 1 and kind != REFERENCE:
            raise Rejected(f"has {len(paths)} files as its {noun} in {place}, and can have only one")
        return [find(path, noun, SOUND_ENDINGS if kind == AUDIO else ENDINGS) for path in paths]

    if isinstance(media := dataset.find(video, index), Problem):
        return media
    try:
        text: str | Media = (
            find(caption_file, "caption file")
            if caption_file
            else normalised_captions(
                as_list(caption, f"its caption in {place}"), place, per_line=dataset.data.caption_per_line
            )
        )
        files = dataset.in_roles(
            {kind: find_all(kind, list(filter(None, paths))) for kind, paths in conditions.items()}
        )
    except Rejected as rejection:
        return Problem(media.path, str(rejection))
    return Listed(media, text, None if text else place, files)


def _paths(cell: object, what: str) -> list[object]:
    paths = as_list(cell, what)
    return list(filter(has_value, paths if isinstance(paths, list) else [paths]))


def _require(required: Mapping[str, set[str]], present: Collection[str], index: str) -> None:
    found = escape_surrogates(", ".join(filter(None, present)))[:300]
    for lacking, names in required.items():
        if names.isdisjoint(present):
            raise UserError(f"{index} starts with the columns {found}, and has no column {lacking}")
