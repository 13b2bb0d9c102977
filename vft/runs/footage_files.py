"""The files that a review of footage keeps in a run's output, or in the folder that `vft prepare` writes."""

import re
from collections.abc import Collection

from vft.common.formatting import counted
from vft.runs import paths

PREPARED_SUFFIX = ".footage"
"""`vft prepare` writes the folder `a.footage` beside the table `a.csv`."""
PREPARED_RUN = f"{paths.DATASET}/prepared-run.json"
"""It marks a folder of `vft prepare`, and stands in for `run.json` there."""
EDITS = f"{paths.DATASET}/edits"
TABLES = f"{paths.DATASET}/tables"

EDIT_FILES = re.compile(rf"{EDITS}/edit-(\d{{8}})\.json")
TABLE_FILES = re.compile(rf"{TABLES}/table-(\d{{4,}})(-[\w.-]+)?\.csv")
FOOTAGE_FILES = re.compile("|".join([re.escape(PREPARED_RUN), EDIT_FILES.pattern, TABLE_FILES.pattern]))


def edit(version: int) -> str:
    return f"{EDITS}/edit-{version:08d}.json"


def table(number: int, set_name: str) -> str:
    return f"{TABLES}/table-{number:04d}{set_name and '-'}{set_name}.csv"


def work_among(keys: Collection[str]) -> str:
    """Counts the files that hold a person's work, as in "12 edits and 1 saved table". It may be empty."""
    kinds = {"edit": EDIT_FILES, "saved table": TABLE_FILES}
    counts = {noun: sum(bool(names.fullmatch(key)) for key in keys) for noun, names in kinds.items()}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)
