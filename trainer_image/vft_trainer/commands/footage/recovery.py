"""Finds the example that a dropped window would have been, by a scan that leaves nothing out.

A scan's report has little more than the name of what it drops. Its bucket, crop and conditions come from this
second scan, which the cache makes quick, and which sees any file that has been mended since.
"""

import contextlib
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vft.common.errors import Stale, UserError
from vft.common.grouping import grouped
from vft.runs import migration, paths, record_files
from vft.runs.dataset_report import DatasetReport
from vft.runs.footage_edits import Recovered
from vft.runs.footage_scan import FootageScan
from vft.runs.footage_windows import ListedWindow, WindowState
from vft.runs.run_record import Run
from vft.spec.data import Filter
from vft.spec.resolved_data import DataSet
from vft_trainer.cache.inventory import EncodeFailure
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.commands.footage.conditions import decode_all, roles_of
from vft_trainer.commands.footage.listing import as_text, path_and_start
from vft_trainer.data.example import Example
from vft_trainer.decoding.analysis import MEASURES
from vft_trainer.decoding.media_info import SLACK, Rejected
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.preparing.analyzing import analyze_files
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.columns import normalised_name
from vft_trainer.scanning.dataset_scan import find_examples

_NO_CAPTION = "\ue000"
"""The fallback that marks a window without a caption. It is a character for private use."""


@dataclass(frozen=True)
class _Findings:
    examples: Mapping[tuple[int, str], Sequence[Example]]
    """By set and file, for the files of which the first scan has dropped something."""
    reasons: Mapping[str, str]
    """Why a window cannot be used even so, by its name."""
    uncaptioned_clips: Sequence[str]
    """The names of the clips that the first scan has rejected for having no caption."""


class Recovery:
    """It remembers its scan, so that bringing back a hundred windows takes one."""

    def __init__(self, scan: FootageScan) -> None:
        self._scan = scan
        self._sets = scan.run.spec.data.all_sets
        self._findings: dict[bool, _Findings] = {}
        """By whether they are for clips that lack a caption, whose windows must still pass the filters."""

    def recover(self, window: ListedWindow) -> Recovered:
        try:
            if known := self._findings.get(window.lacks_caption):
                with contextlib.suppress(Rejected, Stale):  # Its files may have been mended.
                    return self._recovered(window, known)
            self._findings[window.lacks_caption] = findings = self._scanned(window)
            return self._recovered(window, findings)
        except Rejected as rejection:
            raise UserError(f"{window.name} cannot be brought back: it {rejection}") from rejection

    def _recovered(self, window: ListedWindow, findings: _Findings) -> Recovered:
        example, *further = self._uncaptioned_windows(window, findings) or [self._example(window, findings)]
        if example.target.media.member:
            raise Rejected("is in a tar shard, which a table cannot name")
        if not example.target.media.is_blank:
            run = self._scan.run
            decode_all(ExampleReader(run.spec.data, self._scan.open_store), roles_of(run), example)
        for reason in self._failures_to_encode(example):
            raise Rejected(reason)
        captions = [] if _lacks_caption(example) else [caption.text for caption in example.captions]
        return Recovered(
            example=as_text(example),
            captions=captions,
            bucket=str(example.bucket),
            reason=window.reason or "",
            further_examples=list(map(as_text, further)),
        )

    def _uncaptioned_windows(self, window: ListedWindow, findings: _Findings) -> list[Example]:
        """The windows of a clip without a caption. Later segments of its file are clips of their own."""
        if not window.lacks_caption:
            return []
        data = self._sets[window.set_index]
        path, start = path_and_start(window.name, data)
        clips = (path_and_start(name, data) for name in findings.uncaptioned_clips)
        end = min((other for file, other in clips if file == path and other > start), default=math.inf)
        windows = {
            example.target.start: example
            for example in findings.examples.get((window.set_index, path), ())
            if _lacks_caption(example) and start - SLACK < example.target.start < end - SLACK
        }
        return list(windows.values())

    def _example(self, window: ListedWindow, findings: _Findings) -> Example:
        """A clip that was rejected whole, and has been mended since, gives its first window."""
        path, start = path_and_start(window.name, self._sets[window.set_index])
        later = [
            example
            for example in findings.examples.get((window.set_index, path), ())
            if example.target.start > start - SLACK
        ]
        same = [example for example in later if example.target.start < start + SLACK]
        captioned = [example for example in same if not _lacks_caption(example)]
        if window.namesakes < len(captioned):
            return captioned[window.namesakes]
        if reason := findings.reasons.get(window.name):
            raise Rejected(reason)
        candidates = later if window.state is WindowState.REJECTED else same
        if uncaptioned := next(filter(_lacks_caption, candidates), None):
            return uncaptioned
        raise Rejected("is not among the windows that the footage gives now; prepare it again")

    def _failures_to_encode(self, example: Example) -> Iterator[str]:
        """What the cache remembers against the example. A run would reject it for that without trying."""
        run = self._scan.run
        cache, keys = self._scan.open_store(run.spec.storage.cache), CacheKeys(run)
        for key in example.latent_keys:
            failure = record_files.find_intact(cache, keys.failure(key), EncodeFailure)
            if failure and failure.reason and not migration.is_wrongly_blamed(failure.reason):
                yield failure.reason

    def _scanned(self, window: ListedWindow) -> _Findings:
        run = _with_each_set(self._scan.run, _with_fallback if window.lacks_caption else _lenient)
        wanted = window.set_index, path_and_start(window.name, self._sets[window.set_index])[0]
        with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
            workspace = Workspace(self._scan.open_store, Path(scratch), ProgressReporter())
            examples, report, lacking = find_examples(run, workspace)
            files = lacking.files_to_analyze.values()
            if own := [file for file in files if (file.set_index, file.media.path) == wanted]:
                analyze_files(run.spec, own, workspace)
                examples, report, _ = find_examples(run, workspace)
        first = record_files.load(self._scan.store, paths.DATASET_REPORT, DatasetReport)
        dropped = {problem.path.partition("#t=")[0] for problem in (*first.problems, *first.left_out_windows)}
        of_those_files = (
            example
            for example in examples
            if self._sets[example.set_index].place(example.path).partition("#t=")[0] in dropped
        )
        return _Findings(
            grouped(of_those_files, lambda example: (example.set_index, example.target.media.path)),
            {problem.path: problem.reason for problem in (*report.problems, *report.left_out_windows)},
            [problem.path for problem in first.problems if problem.code == "noCaption"],
        )


def _lacks_caption(example: Example) -> bool:
    return example.caption.endswith(_NO_CAPTION)


def _with_each_set(run: Run, change: Callable[[DataSet], DataSet]) -> Run:
    data = run.spec.data
    sets = list(map(change, data.all_sets))
    return run.but(spec=run.spec.but(data=data.but(sets=sets)))


def _with_fallback(data: DataSet) -> DataSet:
    return data.but(fallback_caption=_NO_CAPTION) if data.fallback_caption is None else data


def _lenient(data: DataSet) -> DataSet:
    """A filter without limits keeps the analysis, from which a window's near-duplicates are known."""
    filters = [
        limits.but(min=None, max=None) if normalised_name(limits.column) in MEASURES else limits
        for limits in data.filters or ()
    ]
    is_measured = any(normalised_name(limits.column) in MEASURES for limits in filters)
    if data.leave_out and not is_measured:
        filters.append(Filter(column="brightness"))
    return _with_fallback(data).but(
        leave_out=None,
        filters=filters or None,
        max_windows=data.max_windows
        if data.windows == "random" or not (data.leave_out or is_measured)
        else None,
    )
