"""The rows of a table, whatever its format. Each comes with its place, for messages."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vft.common.errors import UserError
from vft.common.text import NotTextError, text_of
from vft.spec.data import Quoting
from vft_trainer.decoding.media import extension
from vft_trainer.scanning.columns import by_normalised_name, normalised_name
from vft_trainer.scanning.layouts import delimited
from vft_trainer.scanning.layouts.lines import Row, lines_of
from vft_trainer.scanning.layouts.notes import Notes

MAX_JSON_BYTES = 1 << 30
_ROW_LISTS = ("data", "samples", "items", "prompts")


def rows_of(
    path: Path, name: str, wanted: Collection[str], notes: Notes, quoting: Quoting | None = None
) -> Iterator[Row]:
    """Reads a table. Columns that are not `wanted` may come without values. `quoting` is `data.quoting`."""
    if quoting is not None and not _is_delimited(name):
        raise UserError(f"data.quoting does not apply to {name}, which is no CSV or TSV")
    if extension(name) == ".parquet":
        return _parquet(path, name, wanted)
    if reader := {".json": _json, ".jsonl": _json_lines}.get(extension(name)):
        return reader(path, name)
    return delimited.rows_of(path, name, wanted, notes, quoting)


def has_semicolons(path: Path, name: str, wanted: Collection[str]) -> bool:
    """Whether semicolons separate the table's cells."""
    return _is_delimited(name) and delimited.find_header(path, name, wanted).delimiter == ";"


def _is_delimited(name: str) -> bool:
    return extension(name) not in {".parquet", ".json", ".jsonl"}


def has_header(name: str) -> bool:
    """Whether each row of the table has all of its columns."""
    return extension(name) not in {".json", ".jsonl"}


def _json_lines(path: Path, name: str) -> Iterator[Row]:
    for number, line in enumerate(lines_of(path, name), start=1):
        if number == 1 and line.strip() in {"[", "{", "[{"}:
            raise UserError(f"{name} is JSON that spans several lines, and no JSONL; end its name in .json")
        if line.strip():
            yield _row(f"{name} line {number}", _parse(line.rstrip(), name, number))


def _json(path: Path, name: str) -> Iterator[Row]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise UserError(f"{name} is larger than 1 GiB, the limit for JSON; JSONL, CSV and Parquet have none")
    try:
        whole = _parse(text_of(path.read_bytes()), name, 1)
    except NotTextError as error:
        raise UserError(f"{name} {error}") from error
    if isinstance(whole, dict):
        # Without a list of rows, it maps paths to captions, or as in kohya's scripts names to records.
        lists = (whole[key] for key in _ROW_LISTS if isinstance(whole.get(key), list))
        whole = next(lists, None) or [
            {"video": key} | (value if isinstance(value, dict) else {"caption": value})
            for key, value in whole.items()
        ]
    for number, item in enumerate(whole if isinstance(whole, list) else [whole], start=1):
        place, row = _row(f"{name} item {number}", item)
        if not isinstance(parts := row.get("data"), list):
            yield place, row
            continue
        outer = {column: value for column, value in row.items() if column != "data"}
        for inner, part in enumerate(parts, start=1):  # Text-To-Video-Finetuning's windows of one video.
            yield f"{place}.{inner}", outer | _row(f"{place}.{inner}", part)[1]


def _parse(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"{name} line {first_line + error.lineno - 1}"
        is_json_lines = error.msg == "Extra data" and error.lineno == 2
        hint = "; if each line is a row, end its name in .jsonl" if is_json_lines else ""
        raise UserError(f"{place} is not JSON: {error.msg}{hint}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} cannot be read as JSON: {error}") from error


def _row(place: str, item: object) -> Row:
    if not isinstance(item, dict):
        raise UserError(f"{place} is not an object with a path and a caption")
    return place, by_normalised_name(item)


def _parquet(path: Path, name: str, wanted: Collection[str]) -> Iterator[Row]:
    try:
        file = pq.ParquetFile(path)
        names = file.schema_arrow.names
        blank = by_normalised_name(dict.fromkeys(names))
        batches = file.iter_batches(1000, columns=[name for name in names if normalised_name(name) in wanted])
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
            yield f"{name} row {number}", blank | by_normalised_name(row)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{name} is damaged or not Parquet: {error}") from error
