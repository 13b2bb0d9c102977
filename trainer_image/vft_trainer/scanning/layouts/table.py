"""The table layout: each row names a clip and gives its caption."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from vft.errors import UserError
from vft.runfiles import Problem
from vft.spec.model import Filter
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.families.tasks.base import Role
from vft_trainer.scanning import columns
from vft_trainer.scanning.captions import normalised_caption
from vft_trainer.scanning.columns import first_column, first_of, normalised_name
from vft_trainer.scanning.layouts.delimited import SURPLUS
from vft_trainer.scanning.layouts.files import Dataset, Listed
from vft_trainer.scanning.layouts.notes import escape_surrogates
from vft_trainer.scanning.layouts.rows import has_header, rows_of

_START_FRAME = "frame_index"
_NO_VALUE = {"", "-", "na", "n/a", "#n/a", "none", "null"}
_DECIMAL_COMMA = re.compile(r"[-+]?(0,\d+|\d+,(\d{1,2}|\d{4,}))(e[-+]?\d+)?")
"""With three digits after it, a comma could also separate thousands."""


def read(dataset: Dataset, index: str, roles: Sequence[Role]) -> Iterator[Listed | Problem]:
    data = dataset.data
    videos = (
        (normalised_name(data.video_column),) if data.video_column else (*columns.VIDEOS, *columns.PICTURES)
    )
    captions = (normalised_name(data.caption_column),) if data.caption_column else columns.CAPTIONS
    caption_files = () if data.caption_column else columns.CAPTION_FILES
    conditions = {role: columns.CONDITIONS[role.name] for role in roles}
    filters = {normalised_name(each.column) for each in data.filters or ()}
    wanted = {*videos, *captions, *caption_files, *filters, _START_FRAME}.union(*conditions.values())
    required = {f"{name}, which data.filters names": {name} for name in filters}
    required["of paths; set data.videoColumn, or data.layout if it is no index"] = set(videos)
    if data.caption_column or data.fallback_caption is None:
        required["of captions; set data.captionColumn"] = {*captions, *caption_files}

    shapes: set[tuple[str | None, ...]] = set()  # Rows alike in their columns need be looked at only once.
    present: dict[str, None] = {}
    used = {SURPLUS, _START_FRAME, *filters}
    with dataset.local_copy(index) as path:
        for place, row in rows_of(path, index, wanted, dataset.notes):
            column = next((name for name in videos if row.get(name) not in (None, "")), None)
            if (shape := (column, *row)) not in shapes:
                if not shapes and has_header(index):
                    _require(required, row.keys(), index)
                shapes.add(shape)
                present |= dict.fromkeys(row)
                alternatives = (captions, caption_files, *conditions.values())
                used.update(filter(None, (column, *(first_column(row, names) for names in alternatives))))
            video = row[column] if column else None
            if not isinstance(video, str) or not video.strip():
                yield Problem(place, "names no file")
            elif SURPLUS in row:
                reason = f"has more cells than the header in {place}; put quotation marks around its caption"
                yield Problem(escape_surrogates(video), reason)
            elif not all(_passes(row, each, place) for each in data.filters or ()):
                dataset.filtered_out += 1
            else:
                yield listed(
                    dataset,
                    index,
                    place,
                    video,
                    first_of(row, captions),
                    {role: first_of(row, names) for role, names in conditions.items() if column not in names},
                    caption_file=first_of(row, caption_files),
                    start_frame=None if column == "clip_path" else _number(row, _START_FRAME, place),
                )
    if not present:
        return
    _require(required, present, index)
    unused = [escape_surrogates(name) for name in present if name not in used]
    dataset.notes.unused_columns |= dict.fromkeys(unused)
    if unused and not present.keys() & {*captions, *caption_files}:
        dataset.notes.warn(
            index,
            "has no column of captions, so all its clips get data.fallbackCaption; set data.captionColumn if"
            f" one of these has them: {', '.join(unused)[:300]}",
        )


def listed(
    dataset: Dataset,
    index: str,
    place: str,
    video: str,
    caption: object,
    conditions: Mapping[Role, object],
    *,
    caption_file: object = None,
    start_frame: float | None = None,
) -> Listed | Problem:
    def find(path: object, what: str) -> Media:
        if isinstance(found := dataset.find(str(path), index), Problem):
            raise Rejected(f"has a {what}, {found.path}, that {found.reason}")
        return found

    if isinstance(media := dataset.find(video, index), Problem):
        return media
    try:
        if start_frame is not None and not 0 <= start_frame < 1e9:
            raise Rejected(f"has the {_START_FRAME} {start_frame:g} in {place}")
        text = find(caption_file, "caption file") if caption_file else normalised_caption(caption, place)
        files = tuple((role, find(path, role.noun)) for role, path in conditions.items() if path)
    except Rejected as rejection:
        return Problem(media.path, str(rejection))
    return Listed(media, text, None if text else place, files, start_frame is not None, int(start_frame or 0))


def _require(required: Mapping[str, set[str]], present: Collection[str], index: str) -> None:
    found = escape_surrogates(", ".join(filter(None, present)))[:300]
    for lacking, names in required.items():
        if names.isdisjoint(present):
            raise UserError(f"{index} starts with the columns {found}, and has no column {lacking}")


def _passes(row: Mapping[str, object], limits: Filter, place: str) -> bool:
    """Whether a row passes a filter. One without a value does not."""
    value = _number(row, normalised_name(limits.column), place)
    low, high = (
        (-math.inf if limits.min is None else limits.min),
        (math.inf if limits.max is None else limits.max),
    )
    return value is not None and low <= value <= high


def _number(row: Mapping[str, object], column: str, place: str) -> float | None:
    value = row.get(column)
    if (text := str(value).strip().lower()) in _NO_VALUE:
        return None
    try:
        return float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError as error:
        raise UserError(
            f"{place} has {str(value)[:40]!r} as its {column}; write a number such as 4.5"
        ) from error
