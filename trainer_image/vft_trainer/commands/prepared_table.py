"""Writes a set's examples as a table that a spreadsheet edits, and that `data.source` takes back."""

import csv
import json
import posixpath
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from vft.common.errors import UserError, explaining_os_errors
from vft.spec.resolved_data import DataSet
from vft_trainer.data.example import Example
from vft_trainer.families.tasks.base import Role
from vft_trainer.scanning import columns
from vft_trainer.scanning.layouts import prepared


def write_table(
    file: Path,
    examples: Sequence[Example],
    data: DataSet,
    roles: Sequence[Role],
    measures: Callable[[Example], Mapping[str, float]],
    *,
    prefix: str,
) -> None:
    """`prefix` leads from where the table's paths start to the set's files."""
    rows = [{**_row(example, data, roles, prefix), **measures(example)} for example in examples]
    present = dict.fromkeys(name for row in rows for name, cell in row.items() if cell != "")
    encoding = "utf-8-sig"  # Excel takes only this for UTF-8.
    with explaining_os_errors(f"cannot write {file}"), file.open("x", encoding=encoding, newline="") as text:
        table = csv.DictWriter(text, list(present), extrasaction="ignore")
        table.writeheader()
        table.writerows(rows)


def _row(example: Example, data: DataSet, roles: Sequence[Role], prefix: str) -> dict[str, object]:
    target = example.target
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
        "caption": example.caption,
        **{
            name: caption.text
            for name, caption in zip(prepared.FURTHER_CAPTIONS, example.other_captions, strict=False)
        },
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
