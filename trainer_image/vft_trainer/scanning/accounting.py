"""Nothing is dropped silently: every listed clip is used, missing or rejected."""

import collections
from collections.abc import Sequence

from vft import paths, runfiles
from vft.errors import UserError
from vft.runfiles import DatasetReport, Problem
from vft.spec.model import Data
from vft.store import Store
from vft_trainer.data.example import Example

NO_FILE = "is listed, but there is no such file"


def account_for(
    report: DatasetReport, examples: Sequence[Example], found: Sequence[Problem]
) -> DatasetReport:
    """The report with these examples and problems, some of which it may have already."""
    again = set(found) if report.problems else set()
    problems = [*(problem for problem in report.problems if problem not in again), *found]
    missing = sum(problem.reason == NO_FILE for problem in problems)
    buckets = collections.Counter(example.bucket for example in examples)
    return report.but(
        listed=len(examples) + len(problems),
        used=len(examples),
        missing=missing,
        rejected=len(problems) - missing,
        buckets={str(bucket): count for bucket, count in buckets.most_common()},
        problems=sorted(problems, key=lambda problem: problem.path),
    )


def publish_report(report: DatasetReport, data: Data, output: Store) -> None:
    """Writes the report, and then fails if it shows more problems than the spec allows."""
    output.write(paths.DATASET_REPORT, runfiles.to_json(report))
    enforce_limits(report, data, where=f"all are in {output.url(paths.DATASET_REPORT)}")


def enforce_limits(report: DatasetReport, data: Data, *, where: str) -> None:
    """Raises if too many clips are missing or rejected. `where` says how to see all the problems."""
    for state, count, limit in [
        ("missing", report.missing, data.max_missing_percent),
        ("rejected", report.rejected, data.max_rejected_percent),
    ]:
        if count and (count * 100 > limit * report.listed or not report.used):
            first = next(p for p in report.problems if (p.reason == NO_FILE) == (state == "missing"))
            excess = (
                f"more than data.max{state.title()}Percent ({limit:g})" if report.used else "leaving none"
            )
            hint = "; data.videoRoot says where an index's paths start" if count == report.listed else ""
            raise UserError(
                f"{count} of {report.listed} clips are {state}, {excess}:"
                f" {first.path} {first.reason}{hint if state == 'missing' else ''} ({where})"
            )
