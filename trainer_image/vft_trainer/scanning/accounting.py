"""Nothing is dropped silently: every listed clip is used, missing or rejected."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TypeVar

from vft.common.errors import UserError
from vft.common.formatting import counted
from vft.runs import paths, record_files
from vft.runs.cache_scheme import LOSS_MASK
from vft.runs.dataset_report import Counts, DatasetReport, Problem
from vft.spec.data import Data
from vft.store import Store
from vft_trainer.data.example import Example
from vft_trainer.data.order import draws_an_epoch
from vft_trainer.decoding.media_info import is_too_short

C = TypeVar("C", bound=Counts)

NO_FILE = "is listed, but there is no such file"


def account_for(
    report: DatasetReport, examples: Sequence[Example], found: Sequence[Problem], fps: float
) -> DatasetReport:
    """The report with these examples and problems, some of which it may have already."""
    again = set(found) if report.problems else set()
    problems = [*(problem for problem in report.problems if problem not in again), *found]
    sets = []
    for index, set_report in enumerate(report.sets):
        own = [example for example in examples if example.set_index == index]
        prefix = f"{set_report.name}: " if set_report.name else ""
        set_report = _counted(
            set_report, own, [problem for problem in problems if problem.path.startswith(prefix)]
        )
        usable_seconds = round(set_report.footage_seconds - set_report.rejected_seconds, 3)
        sets.append(set_report.but(used_seconds=min(_covered_seconds(own, fps), usable_seconds)))
    return _counted(report, examples, problems).but(
        sets=sets,
        used_seconds=sum(set_report.used_seconds for set_report in sets),
        problems=sorted(problems, key=lambda problem: problem.path),
    )


def _counted(counts: C, examples: Sequence[Example], problems: Sequence[Problem]) -> C:
    missing = sum(problem.reason == NO_FILE for problem in problems)
    buckets = collections.Counter(example.bucket for example in examples)
    return counts.but(
        listed=len(examples) + len(problems),
        used=len(examples),
        missing=missing,
        rejected=len(problems) - missing,
        held_out=sum(example.held_out for example in examples),
        draws_an_epoch=draws_an_epoch(examples),
        masked=sum(LOSS_MASK in example.conditions for example in examples),
        without_sound=sum(
            condition.is_silent for example in examples for condition in example.conditions.values()
        ),
        buckets={str(bucket): count for bucket, count in buckets.most_common()},
    )


def _covered_seconds(examples: Iterable[Example], fps: float) -> float:
    """The footage that is in at least one window."""
    total = 0.0
    videos = sorted((example for example in examples if example.bucket.frames > 1), key=attrgetter("group"))
    for _, windows in itertools.groupby(videos, attrgetter("group")):
        reached = 0.0
        for start, frames in sorted((window.target.start, window.bucket.frames) for window in windows):
            end = start + frames / fps
            total += max(end - max(start, reached), 0)
            reached = max(reached, end)
    return round(total, 3)


def publish_report(report: DatasetReport, data: Data, output: Store) -> None:
    """Writes the report, and then fails if it shows more problems than the spec allows."""
    output.write(paths.DATASET_REPORT, record_files.to_json(report))
    enforce_limits(report, data, where=f"all are in {output.url(paths.DATASET_REPORT)}")


def enforce_limits(report: DatasetReport, data: Data, *, where: str) -> None:
    """Raises if too many clips are missing or rejected. `where` says how to see all the problems."""
    windows = (
        report.listed + report.left_out + report.further_missing_windows + report.further_rejected_windows
    )
    for state, count, further, limit in [
        ("missing", report.missing, report.further_missing_windows, data.max_missing_percent),
        ("rejected", report.rejected, report.further_rejected_windows, data.max_rejected_percent),
    ]:
        if count and ((count + further) * 100 > limit * windows or not report.used):
            first = next(p for p in report.problems if (p.reason == NO_FILE) == (state == "missing"))
            share = f"{count} of {report.listed} clips are {state}"
            if further:
                share = (
                    f"{counted(count, 'clip')} that would give about {count + further} of {windows} windows"
                    f" {'is' if count == 1 else 'are'} {state}"
                )
            excess = (
                f"more than data.max{state.title()}Percent ({limit:g})" if report.used else "leaving none"
            )
            raise UserError(f"{share}, {excess}: {_with_remedy(first, report)} ({where})")
    for set_report in (listed for listed in report.sets if not listed.used):
        prefix = f"{set_report.name}: " if set_report.name else ""
        first = next(p for p in (*report.problems, *report.left_out_windows) if p.path.startswith(prefix))
        of_set = set_report.name and f" of the set {set_report.name}"
        raise UserError(f"none of the clips{of_set} is usable: {_with_remedy(first, report)} ({where})")


def _with_remedy(problem: Problem, report: DatasetReport) -> str:
    sentence = f"{problem.path} {problem.reason}"
    if problem.reason == NO_FILE and report.missing == report.listed:
        return f"{sentence}; data.videoRoot says where an index's paths start"
    if is_too_short(problem.reason):
        return f"{sentence}; give data.frames or data.buckets a shorter length"
    return sentence
