"""`vft compare`: several runs on one page."""

import functools
import itertools
import math
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from vft.common.errors import UserError
from vft.protocol.status import Status
from vft.report import charts
from vft.report.environment import TEMPLATES
from vft.report.full_files import Linker
from vft.report.gallery import Cell, Gallery, shown_prompts, spread
from vft.runs import history, paths, ranking, record_files, summary
from vft.runs.history import Measure, StepMetrics
from vft.runs.run_record import Run, load_run
from vft.runs.sweep_record import TrialRecord, find_sweep
from vft.spec.chosen import Settings, differing_choices
from vft.spec.rendering import Prompt
from vft.store import Store

MOST_RUNS = 10
"""A comparison takes as many runs as there are colours to tell them apart."""
_MOST_STEPS = 5


@dataclass(frozen=True)
class StoredRun:
    """What its files say of a run."""

    output: Store
    run: Run
    steps: list[StepMetrics]
    status: Status
    gpu_hours: float
    exported: list[int]

    @classmethod
    def load(cls, output: Store) -> "StoredRun":
        run = load_run(output)
        steps = history.load_metrics(output)
        attempts = history.load_attempts(output)
        hours = history.total_rank_seconds(attempts) / 3600
        status = summary.status_from(output, steps, attempts)
        return cls(output, run, steps, status, hours, record_files.committed(output, paths.EXPORTS))

    @functools.cached_property
    def evaluations(self) -> list[StepMetrics]:
        """The steps that have a held-out loss of the run's newest measure."""
        curve = ranking.current_curve(self.steps)
        return [metrics for metrics in self.steps if metrics.step in curve]


@dataclass(frozen=True)
class SampleTable:
    prompt: Prompt
    headings: list[str]
    rows: dict[str, list[tuple[int | None, Cell]]]
    """By run: each column's step and sample."""


class Comparison:
    def __init__(self, outputs: Sequence[Store]) -> None:
        outputs, self._trials_left_out = _with_trials_for_sweeps(outputs)
        if not 2 <= len(outputs) <= MOST_RUNS:
            raise wrong_number_of_runs(len(outputs))
        names = _short_names([output.url() for output in outputs])
        self._runs = dict(zip(names, map(StoredRun.load, outputs), strict=True))

    def warnings(self) -> list[str]:
        """For each run whose held-out loss cannot be ranked against the first one's, why not."""
        return list(self._unlike_the_first().values())

    def _unlike_the_first(self) -> dict[str, str]:
        return unranked(
            {
                name: run.evaluations[-1].held_out_measure
                for name, run in self._runs.items()
                if run.evaluations
            }
        )

    def page(self, linker: Linker) -> bytes:
        steps = {name: self._drawn(run, run.steps) for name, run in self._runs.items()}
        evaluations = {name: self._drawn(run, run.evaluations) for name, run in self._runs.items()}
        total = max(run.status.step or 0 for run in self._runs.values())
        page = TEMPLATES.get_template("comparison.html.jinja").render(
            names=list(self._runs),
            runs=self._runs,
            lowest={name: _lowest(run.steps) for name, run in self._runs.items()},
            warnings=self.warnings(),
            trials_left_out=self._trials_left_out,
            evaluation_charts=list(charts.comparison_charts(steps, total)),
            set_charts=list(charts.set_comparison_charts(_curves_by_set(self._runs), total)),
            level_charts=list(charts.level_charts(evaluations, total)),
            dashed=list(self._unlike_the_first()),
            settings=differing_choices(
                [Settings.of(stored.run.spec, stored.run.defaults) for stored in self._runs.values()]
            ),
            samples=list(_sample_tables(self._runs, linker)),
        )
        return page.encode()

    def _drawn(self, fork: StoredRun, steps: list[StepMetrics]) -> list[StepMetrics]:
        """A fork's line starts where it leaves an ancestor on the page, whose line it would hide."""
        shown = {stored.run.id for stored in self._runs.values()}
        forks = (ancestor for ancestor in fork.run.lineage if ancestor.relation == "fork")
        start = max((ancestor.step for ancestor in forks if ancestor.id in shown), default=0)
        return [metrics for metrics in steps if metrics.step >= start]


def wrong_number_of_runs(count: int) -> UserError:
    return UserError(f"name from 2 to {MOST_RUNS} runs, not {count}; `vft list` takes any number")


def _with_trials_for_sweeps(outputs: Sequence[Store]) -> tuple[list[Store], int]:
    """Replaces each sweep by as many of its best trials as the page has room for, and counts the others."""
    trials = [_best_trials(output) for output in outputs]
    runs = trials.count(None)
    room = max((MOST_RUNS - runs) // max(len(outputs) - runs, 1), 1)
    shown = [[output] if own is None else own[:room] for output, own in zip(outputs, trials, strict=True)]
    return list(itertools.chain(*shown)), sum(len(own[room:]) for own in trials if own)


def _best_trials(output: Store) -> list[Store] | None:
    """A sweep's trials that have a run: its winner, and then those that got furthest. A run has None."""
    if (sweep := find_sweep(output)) is None:
        return None

    def place(trial: TrialRecord) -> tuple[bool, int, float]:
        loss = math.inf if trial.held_out_loss is None else trial.held_out_loss
        return trial.name != sweep.winner, -trial.step, loss

    present = output.present(f"{trial.name}/{paths.RUN}" for trial in sweep.trials)
    scanned = [trial for trial in sweep.trials if f"{trial.name}/{paths.RUN}" in present]
    if not scanned:
        raise UserError(f"the sweep in {output.url()} has no trial to compare yet")
    return [output.within(trial.name) for trial in sorted(scanned, key=place)]


def _short_names(urls: Sequence[str]) -> list[str]:
    """Names each URL by as few of its last parts as tell the URLs apart."""
    if len(set(urls)) < len(urls):
        raise UserError(f"{max(urls, key=urls.count)} is named twice")
    tails = (["/".join(url.split("/")[-parts:]) for url in urls] for parts in itertools.count(1))
    return next(names for names in tails if len(set(names)) == len(urls))


def _curves_by_set(runs: Mapping[str, StoredRun]) -> dict[str, charts.SetCurves]:
    """A run of one source has its whole loss as that of the other runs' set with this source, if any."""
    names = {
        posixpath.normpath(data_set.source): data_set.name
        for stored in runs.values()
        if len(sets := stored.run.spec.data.all_sets) > 1
        for data_set in sets
    }
    curves: dict[str, charts.SetCurves] = {name: {} for name in runs}
    for name, stored in runs.items():
        sources = stored.run.spec.data.sources
        only_set = names.get(posixpath.normpath(sources[0])) if len(sources) == 1 else None
        for metrics in stored.evaluations:
            whole = {only_set: metrics.held_out} if only_set and metrics.held_out else {}
            for set_name, held_out in (metrics.held_out_by_set or whole).items():
                curves[name].setdefault(set_name, {})[metrics.step] = held_out
    return curves


def unranked(measures: Mapping[str, Measure | None]) -> dict[str, str]:
    """By name, a sentence for each run whose held-out loss cannot be ranked against the first one's."""
    first = next(iter(measures), "")
    return {
        name: f"The held-out losses of {first} and {name} cannot be ranked: {reason}."
        for name, measure in measures.items()
        if name != first and (reason := _difference(measures[first], measure))
    }


def _difference(one: Measure | None, other: Measure | None) -> str | None:
    if not (one and other):
        return "one of them does not record what it was measured on"
    if one.noise != other.noise:
        return f"they are at other noise levels ({one.noise}; {other.noise})"
    if one.examples != other.examples:
        return "they are on other clips, shapes or captions"
    if one.loss != other.loss:
        return f"they are computed in other ways ({one.loss or 'plainly'}; {other.loss or 'plainly'})"
    return None


def _lowest(steps: Sequence[StepMetrics]) -> StepMetrics | None:
    curve = ranking.current_curve(steps)
    measured = (metrics for metrics in steps if metrics.step in curve)
    return min(measured, key=lambda metrics: curve[metrics.step], default=None)


def _sample_tables(runs: Mapping[str, StoredRun], linker: Linker) -> Iterator[SampleTable]:
    """For each prompt: the steps that its runs have all rendered, and each one's last and recommended."""
    rendered = {name: record_files.committed(run.output, paths.SAMPLES) for name, run in runs.items()}
    grids = {name: runs[name].run.spec.validation.grid for name in runs if rendered[name]}
    prompts = list(
        {repr(prompt): prompt for grid in grids.values() for prompt in shown_prompts(grid)}.values()
    )

    @functools.cache
    def column(name: str, step: int) -> list[Cell]:
        return Gallery(runs[name].output, linker).column(step, prompts, runs[name].run.rendering_at(step))

    for row, prompt in enumerate(prompts):
        own = [name for name, grid in grids.items() if prompt in itertools.chain(*grid)]
        shared = spread(sorted(set.intersection(*(set(rendered[name]) for name in own))), _MOST_STEPS)
        starts_from_the_base = not any(runs[name].run.exported_adapters for name in own)
        columns: dict[str, Sequence[int | None]] = {
            f"Step {step:,}" if step or not starts_from_the_base else "Base model": [step] * len(own)
            for step in shared
        }
        if len(set(last := [rendered[name][-1] for name in own])) > 1:
            columns[f"Last: steps {_listed(last)}"] = last
        recommended = [runs[name].status.recommended_step for name in own]
        if any(step not in {None, end, *shared} for step, end in zip(recommended, last, strict=True)):
            columns[f"Recommended: steps {_listed(recommended)}"] = recommended
        rows = {
            name: [
                (step, Cell() if step is None else column(name, step)[row])
                for step in (steps[place] for steps in columns.values())
            ]
            for place, name in enumerate(own)
        }
        yield SampleTable(prompt, list(columns), rows)


def _listed(steps: Sequence[int | None]) -> str:
    return ", ".join("none" if step is None else f"{step:,}" for step in steps)
