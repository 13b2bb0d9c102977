"""The rows of a table, whatever its format. Each comes with its place, for messages."""

import csv
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from vft.errors import UserError
from vft_trainer.decoding.media import extension
from vft_trainer.scanning.columns import by_normalised_name, normalised_name

Row = tuple[str, dict[str, object]]

SURPLUS = ""
"""The column of any cells that a row has beyond its header."""
MAX_JSON_BYTES = 1 << 30
_MAX_LINE = 1 << 24
_ROW_LISTS = ("data", "samples", "items", "prompts")

csv.field_size_limit(_MAX_LINE)


def rows_of(path: Path, name: str, wanted: Callable[[str], bool]) -> Iterator[Row]:
    """Reads a table. Columns that are not `wanted` may come without their values."""
    if extension(name) == ".parquet":
        return _parquet(path, name, wanted)
    return {".json": _json, ".jsonl": _json_lines}.get(extension(name), _delimited)(path, name)


def lines_of(path: Path, name: str) -> Iterator[str]:
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE), ""), start=1):
            if len(line) == _MAX_LINE:
                raise UserError(f"{name} line {number} is longer than 16 MiB, which is the limit")
            try:
                byte = 0 if b"\0" in line.encode() else None
            except UnicodeEncodeError as error:
                byte = ord(line[error.start]) & 0xFF
            if byte is not None:
                raise UserError(
                    f"{name} is not UTF-8 (byte {byte:#x} in line {number}); save the file as UTF-8"
                )
            yield line


def _delimited(path: Path, name: str) -> Iterator[Row]:
    lines, ahead = itertools.tee(lines_of(path, name))
    first = next((line for line in ahead if line.strip()), "")
    del ahead
    delimiter = max("\t,;" if extension(name) == ".tsv" else ",;\t", key=first.count)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    line = 1
    try:
        for cells in reader:
            place = f"{name} line {line}"
            line = reader.line_num + 1
            if not any(cell.strip() for cell in cells):
                continue
            if not header:
                header = _header(cells, place)
                continue
            row: dict[str, object] = dict(itertools.zip_longest(header, cells[: len(header)]))
            if any(cell.strip() for cell in cells[len(header) :]):
                row[SURPLUS] = cells[len(header) :]
            yield place, row
    except csv.Error as error:
        raise UserError(
            f"{name} line {line} has a quotation mark that is not closed or doubled ({error})"
        ) from error


def _header(cells: list[str], place: str) -> list[str]:
    while not cells[-1].strip():
        cells.pop()
    names = [normalised_name(cell) or f"column_{number}" for number, cell in enumerate(cells, start=1)]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{place} has two columns named {name}")
    return names


def _json_lines(path: Path, name: str) -> Iterator[Row]:
    for number, line in enumerate(lines_of(path, name), start=1):
        if line.strip():
            yield _row(f"{name} line {number}", _parse(line.rstrip(), name, number))


def _json(path: Path, name: str) -> Iterator[Row]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise UserError(f"{name} is larger than 1 GiB, the limit for JSON; JSONL, CSV and Parquet have none")
    try:
        whole = _parse(path.read_bytes().decode("utf-8-sig"), name, 1)
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        raise UserError(
            f"{name} is not UTF-8 (byte {byte:#x} in line {line}); save the file as UTF-8"
        ) from error
    if isinstance(whole, dict):
        # Without a list of rows, it is diffusion-pipe's map from paths to captions.
        lists = (whole[key] for key in _ROW_LISTS if isinstance(whole.get(key), list))
        whole = next(lists, None) or [{"video": key, "caption": value} for key, value in whole.items()]
    for number, item in enumerate(whole if isinstance(whole, list) else [whole], start=1):
        place, row = _row(f"{name} item {number}", item)
        if not isinstance(parts := row.get("data"), list):
            yield place, row
            continue
        for inner, part in enumerate(parts, start=1):  # Text-To-Video-Finetuning's windows of one video.
            yield f"{place}.{inner}", row | _row(f"{place}.{inner}", part)[1]


def _parse(text: str, name: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{name} line {first_line + error.lineno - 1} is not JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} cannot be read as JSON: {error}") from error


def _row(place: str, item: object) -> Row:
    if not isinstance(item, dict):
        raise UserError(f"{place} is not an object with a path and a caption")
    return place, by_normalised_name(item)


def _parquet(path: Path, name: str, wanted: Callable[[str], bool]) -> Iterator[Row]:
    try:
        file = pq.ParquetFile(path)
        names = file.schema_arrow.names
        blank = by_normalised_name(dict.fromkeys(names))
        batches = file.iter_batches(1000, columns=[each for each in names if wanted(normalised_name(each))])
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
            yield f"{name} row {number}", blank | by_normalised_name(row)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{name} is damaged or not Parquet: {error}") from error
