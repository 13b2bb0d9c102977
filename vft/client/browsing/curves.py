"""A run's metrics as columns, which are read once and then thinned for any range of steps."""

import bisect
import collections
import hashlib
import io
import math
import threading
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

from vft.report.comparison import MOST_RUNS
from vft.runs import history, paths
from vft.runs.history import StepMetrics
from vft.runs.record_files import Damaged
from vft.store import Missing, Store

_MOST_POINTS = 500
_PLAIN = ("loss", "gradient_norm", "learning_rate", "samples_per_second", "peak_memory_bytes", "mfu")

Name = tuple[str, str]
"""A field of `StepMetrics`, and the key within it if it is a mapping."""


@dataclass(frozen=True)
class Points:
    steps: list[int]
    values: list[float]
    lowest: list[float] | None = None
    highest: list[float] | None = None
    """Where each value is the mean of several steps, their extremes, so that no spike is lost."""


@dataclass
class Column:
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))

    def between(self, start: float, end: float) -> Points:
        """With one more point on each side, so that a line reaches the edges."""
        first = max(bisect.bisect_left(self.steps, start) - 1, 0)
        last = bisect.bisect_right(self.steps, end) + 1
        steps, values = self.steps[first:last], self.values[first:last]
        if (size := math.ceil(len(steps) / _MOST_POINTS)) <= 1:
            return Points(steps.tolist(), values.tolist())
        starts = range(0, len(steps), size)
        groups = [values[at : at + size] for at in starts]
        return Points(
            steps=[steps[at + len(group) // 2] for at, group in zip(starts, groups, strict=True)],
            values=[sum(group) / len(group) for group in groups],
            lowest=list(map(min, groups)),
            highest=list(map(max, groups)),
        )


@dataclass
class Curves:
    columns: dict[Name, Column] = field(default_factory=dict)
    evaluated: list[StepMetrics] = field(default_factory=list)
    """The steps that have a held-out loss, whole."""
    recent: list[StepMetrics] = field(default_factory=list)
    lines_read: int = 0
    damaged_lines: list[int] = field(default_factory=list)
    """The numbers of the lines that could not be read."""

    @property
    def outline(self) -> list[StepMetrics]:
        """The evaluated and the recent steps, which are all that a status needs."""
        return list({metrics.step: metrics for metrics in (*self.evaluated, *self.recent)}.values())

    def extended(self, lines: io.BytesIO, url: str) -> "Curves":
        """A copy with further steps. Other requests may still be reading this one."""
        columns = collections.defaultdict(
            Column, {name: Column(column.steps[:], column.values[:]) for name, column in self.columns.items()}
        )
        evaluated, recent = list(self.evaluated), collections.deque(self.recent, history.MEAN_LOSS_STEPS)
        number, damaged = self.lines_read, list(self.damaged_lines)
        for number, line in enumerate(lines, start=self.lines_read + 1):
            try:
                (metrics,) = history.from_lines(line, url)
            except (Damaged, ValueError):
                damaged.append(number)
                continue
            for name, value in _figures(metrics):
                if value is not None and math.isfinite(value):
                    columns[name].steps.append(metrics.step)
                    columns[name].values.append(value)
            if metrics.held_out:
                evaluated.append(metrics)
            recent.append(metrics)
        return Curves(dict(columns), evaluated, list(recent), number, damaged)


@dataclass(frozen=True)
class _Indexed:
    curves: Curves = field(default_factory=Curves)
    stamp: str = ""
    size: int = 0
    digest: bytes = b""


class CurveIndex:
    """Remembers the runs that were last looked at. Of a file that has grown, it parses only the new lines."""

    def __init__(self) -> None:
        self._indexed: dict[str, _Indexed] = {}
        self._lock = threading.Lock()  # It also keeps several long files from being in memory at once.

    def curves(self, output: Store) -> Curves:
        url = output.url(paths.METRICS)
        try:
            stamp = output.stat(paths.METRICS).stamp
        except Missing:
            return Curves()
        with self._lock:
            known = self._indexed.pop(url, _Indexed())
            if known.stamp != stamp:
                known = _brought_up_to_date(known, output.read(paths.METRICS), stamp, url)
            self._indexed[url] = known
            if len(self._indexed) > MOST_RUNS:
                del self._indexed[next(iter(self._indexed))]
        return known.curves


def _brought_up_to_date(known: _Indexed, content: bytes, stamp: str, url: str) -> _Indexed:
    if hashlib.sha256(memoryview(content)[: known.size]).digest() != known.digest:
        known = _Indexed()  # A restart has taken back some steps.
    lines = io.BytesIO(content)
    lines.seek(known.size)
    return _Indexed(known.curves.extended(lines, url), stamp, len(content), hashlib.sha256(content).digest())


def _figures(metrics: StepMetrics) -> Iterator[tuple[Name, float | None]]:
    for name in _PLAIN:
        yield (name, ""), getattr(metrics, name)
    for name in ("loss_by_band", "figures", "held_out_figures", "held_out_by_level"):
        for key, value in (getattr(metrics, name) or {}).items():
            yield (name, key), value
    for key, evaluation in (metrics.held_out_by_set or {}).items():
        yield ("held_out_by_set", key), evaluation.loss
