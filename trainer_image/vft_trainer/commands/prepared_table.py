"""Writes a set's examples as a table that a spreadsheet edits, and that `data.source` takes back."""

import csv
import json
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from vft.common.errors import UserError, explaining_os_errors
from vft.common.words import has_word
from vft.spec.resolved_data import DataSet
from vft.spec.trigger import TRIGGER_MARK
from vft.store import absolute
from vft_trainer.data.example import Example
from vft_trainer.data.source import media_root
from vft_trainer.decoding.analysis import MEASURES
from vft_trainer.decoding.media_info import Rejected
from vft_trainer.families.tasks.base import Role
from vft_trainer.scanning import columns
from vft_trainer.scanning.layouts import prepared
from vft_trainer.scanning.layouts.printed_lists import as_list


def write_table(
    file: Path,
    examples: Iterable[Example],
    data: DataSet,
    roles: Sequence[Role],
    measures: Callable[[Example], Mapping[str, float]],
    *,
    prefix: str,
) -> int:
    """Gives the number of rows. `prefix` leads from where the table's paths start to the set's files."""
    rows = [_row(example, data, roles, prefix) | _passing(measures(example), data) for example in examples]
    present = dict.fromkeys(name for row in rows for name, cell in row.items() if cell != "")
    # Without its column, a filter would measure the windows again, and drop those that were brought back.
    filtered = [name for name in _filtered_columns(data) if name in MEASURES]
    encoding = "utf-8-sig"  # Excel takes only this for UTF-8.
    with explaining_os_errors(f"cannot write {file}"), file.open("x", encoding=encoding, newline="") as text:
        header = dict.fromkeys(["video", "caption", *present, *filtered])
        table = csv.DictWriter(text, list(header), extrasaction="ignore")
        table.writeheader()
        table.writerows(rows)
    return len(rows)


def settings_for(table: str, data: DataSet, *, needs_video_root: bool) -> dict[str, str]:
    """What a set needs in order to train on the table. Without a name, it would be named after the table."""
    settings = {"source": table} | ({"videoRoot": absolute(media_root(data))} if needs_video_root else {})
    return settings | ({"name": data.name} if data.name else {})


def settings_to_remove(data: DataSet, *, needs_video_root: bool) -> list[str]:
    """The settings that say how to read the set's old index, and that would misread the table."""
    is_outdated = {
        "layout": data.layout not in {"auto", "table"},
        "videoRoot": data.video_root and not needs_video_root,
        "stripPrefix": data.strip_prefix,
        "quoting": data.quoting == "none",
        "videoColumn": data.video_column,
        "captionColumn": data.caption_column,
        "ignoreColumns": data.ignore_columns,
    }
    return [
        *(name for name, is_so in is_outdated.items() if is_so),
        *(f"the filter on {column}" for column in _filtered_columns(data) if column not in MEASURES),
    ]


def _filtered_columns(data: DataSet) -> list[str]:
    return list(dict.fromkeys(columns.normalised_name(limits.column) for limits in data.filters or ()))


def _passing(measures: Mapping[str, float], data: DataSet) -> dict[str, float]:
    """The measures without those for which the set's filters would drop the row. An empty cell passes."""
    failed = {
        name
        for limits in data.filters or ()
        if (name := columns.normalised_name(limits.column)) in measures and not limits.admits(measures[name])
    }
    return {name: value for name, value in measures.items() if name not in failed}


def _caption_cells(example: Example, data: DataSet) -> dict[str, str]:
    """The cells from which a scan reads these very captions, and adds the trigger word to none twice."""
    captions = [caption.text for caption in example.captions]
    if word := " ".join((data.trigger_word or "").split()):  # `[trigger]s` has given a longer word.
        captions = [text if has_word(text, word) else text.replace(word, TRIGGER_MARK) for text in captions]
    if _looks_like_a_list(captions[0]):
        return {"caption": json.dumps(captions, ensure_ascii=False)}
    return dict(zip(("caption", *prepared.FURTHER_CAPTIONS), captions, strict=False))


def _looks_like_a_list(caption: str) -> bool:
    try:
        return as_list(caption, "a caption") != caption
    except Rejected:
        return True


def _row(example: Example, data: DataSet, roles: Sequence[Role], prefix: str) -> dict[str, object]:
    target = example.target
    if target.media.is_blank:
        raise UserError("a table lists footage, and this job's data lists prompts")
    if target.media.member:
        raise UserError(f"{target.media.path} is in a tar shard, which a table cannot name")
    files: dict[str, list[str]] = {}
    for role in (role for role in roles if role.is_reference or not role.listed_as):
        if (condition := example.conditions.get(role.name)) and condition.media:
            column = columns.usual_column(role.kind, is_inverted=condition.is_inverted)
            files.setdefault(column, []).append(posixpath.join(prefix, condition.media.path))
    if example.rejected:
        files[columns.USUAL_REJECTED] = [
            posixpath.join(prefix, example.rejected.target.media.path.rstrip("/"))
        ]
    texts = {
        "video": posixpath.join(prefix, target.media.path.rstrip("/")),
        **_caption_cells(example, data),
        **{
            column: json.dumps(paths, ensure_ascii=False) if len(paths) > 1 else paths[0]
            for column, paths in files.items()
        },
        prepared.SHAPE: str(target.bucket),
        prepared.CROP: str(target.crop or ""),
        prepared.GROUP: example.group,
        prepared.DUPLICATES: example.duplicates or "",
    }
    return {name: prepared.as_text(text) for name, text in texts.items()} | {
        prepared.START: f"{target.start:.6f}",
        "repeats": example.repeats // data.repeats,
        "weight": f"{example.weight / data.loss_weight:.12g}",
    }
