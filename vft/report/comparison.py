"""`vft compare`: several runs on one page."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from vft.common.errors import UserError
from vft.protocol.status import Status
from vft.report import charts
from vft.report.environment import TEMPLATES
from vft.report.gallery import Cell, Gallery, shown_prompts, spread
from vft.runs import history, paths, ranking, record_files, summary
from vft.runs.history import Measure, StepMetrics
from vft.runs.run_record import Run, load_run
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


@dataclass(frozen=True)
class SampleTable:
    prompt: Prompt
    headings: list[str]
    rows: dict[str, list[tuple[int | None, Cell]]]
    """By run: each column's step and sample."""


class Comparison:
    def __init__(self, outputs: Sequence[Store]) -> None:
        names = _short_names([output.url() for output in outputs])
        self._runs = dict(zip(names, map(StoredRun.load, outputs), strict=True))

    def warnings(self) -> list[str]:
        """For each run whose held-out loss cannot be ranked against the first one's, why not."""
        measures = [(name, _measure(run)) for name, run in self._runs.items() if run.status.held_out]
        return [
            f"The held-out losses of {measures[0][0]} and {name} cannot be ranked: {reason}."
            for name, measure in measures[1:]
            if (reason := _difference(measures[0][1], measure))
        ]

    def page(self) -> bytes:
        steps = {name: run.steps for name, run in self._runs.items()}
        total = max(run.status.step or 0 for run in self._runs.values())
        page = TEMPLATES.get_template("comparison.html.jinja").render(
            names=list(self._runs),
            runs=self._runs,
            lowest={name: _lowest(metrics) for name, metrics in steps.items()},
            warnings=self.warnings(),
            chart=charts.comparison_chart(steps),
            level_charts=list(charts.level_charts(steps, total)),
            settings=differing_choices(
                [Settings.of(stored.run.spec, stored.run.defaults) for stored in self._runs.values()]
            ),
            samples=list(_sample_tables(self._runs)),
        )
        return page.encode()


def _short_names(urls: Sequence[str]) -> list[str]:
    """Names each URL by as few of its last parts as tell the URLs apart."""
    if len(set(urls)) < len(urls):
        raise UserError(f"{max(urls, key=urls.count)} is named twice")
    tails = (["/".join(url.split("/")[-parts:]) for url in urls] for parts in itertools.count(1))
    return next(names for names in tails if len(set(names)) == len(urls))


def _measure(run: StoredRun) -> Measure | None:
    return next(step.held_out_measure for step in reversed(run.steps) if step.held_out)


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


def _sample_tables(runs: Mapping[str, StoredRun]) -> Iterator[SampleTable]:
    """For each prompt: the steps that its runs have all rendered, and each one's last and recommended."""
    rendered = {name: record_files.committed(run.output, paths.SAMPLES) for name, run in runs.items()}
    grids = {name: runs[name].run.spec.validation.grid for name in runs if rendered[name]}
    prompts = list(
        {repr(prompt): prompt for grid in grids.values() for prompt in shown_prompts(grid)}.values()
    )

    @functools.cache
    def column(name: str, step: int) -> list[Cell]:
        return Gallery(runs[name].output).column(step, prompts, runs[name].run.rendering_at(step))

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
