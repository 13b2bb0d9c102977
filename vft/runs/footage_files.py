"""The files that a review of footage keeps in a run's output, or in the folder that `vft prepare` writes."""

import re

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
"""They are a person's work, and another run may train on a table, so deleting a run keeps them."""


def edit(version: int) -> str:
    return f"{EDITS}/edit-{version:08d}.json"


def table(number: int, set_name: str) -> str:
    return f"{TABLES}/table-{number:04d}{set_name and '-'}{set_name}.csv"
