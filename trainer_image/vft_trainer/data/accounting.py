"""Nothing is dropped silently: every listed clip is used, missing or rejected."""

from collections.abc import Sequence

from vft import layout, runfiles
from vft.errors import UserError
from vft.runfiles import DatasetReport, Problem
from vft.spec.model import Data
from vft.store import Store

NO_FILE = "is listed, but there is no such file"


def account_for(listed: int, problems: Sequence[Problem], data: Data, output: Store) -> DatasetReport:
    """Writes the dataset's report, and then fails if it shows more problems than the spec allows."""
    missing = [problem for problem in problems if problem.reason == NO_FILE]
    rejected = [problem for problem in problems if problem.reason != NO_FILE]
    report = DatasetReport(
        listed=listed,
        used=listed - len(problems),
        missing=len(missing),
        rejected=len(rejected),
        problems=sorted(problems, key=lambda problem: problem.path),
    )
    output.write(layout.DATASET_REPORT, runfiles.to_json(report))
    for state, found, limit in [
        ("missing", missing, data.max_missing_percent),
        ("rejected", rejected, data.max_rejected_percent),
    ]:
        if found and (len(found) * 100 > limit * listed or not report.used):
            excess = (
                f"more than data.max{state.title()}Percent ({limit:g})" if report.used else "leaving none"
            )
            raise UserError(
                f"{len(found)} of {listed} clips are {state}, {excess}:"
                f" {found[0].path} {found[0].reason} (all are in {output.url(layout.DATASET_REPORT)})"
            )
    return report
