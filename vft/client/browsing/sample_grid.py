"""Lays out samples with a row for each prompt, and a column for each step, seed, strength or run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vft.client.browsing.samples import Sample, SampledRun, load_samples
from vft.client.browsing.shown_run import ShownRun
from vft.common.grouping import grouped
from vft.report.gallery import spread

Across = Literal["step", "seed", "strength", "run"]
StepChoice = int | Literal["last", "recommended"]

_USUAL_STEPS = 5


@dataclass(frozen=True)
class View:
    """What the viewer has asked for. Of `steps` and `at`, the first counts if the columns are steps."""

    across: Across
    steps: Sequence[int] = ()
    at: StepChoice = "last"
    seed: int | None = None
    strength: float | None = None


@dataclass(frozen=True)
class Row:
    example: Sample
    """One of the row's samples, which stands for its prompt and conditions."""
    cells: list[Sample | None]


@dataclass(frozen=True)
class Grid:
    headings: list[str]
    rows: list[Row]
    steps: list[int]
    """The steps that are shown."""
    seeds: list[int]
    strengths: list[float]
    """All the strengths that could be shown, as `seeds` has all the seeds."""
    problems: list[str]


def grid_of(runs: Sequence[SampledRun], view: View) -> Grid:
    places = _places(runs, view)
    samples, problems = load_samples(places)
    subjects = grouped(samples, lambda sample: sample.subject).values()
    shown = [_narrowed(variants, view) for variants in subjects]
    columns = _columns(runs, [sample for variants in shown for sample in variants], view.across)
    rows = []
    for variants in shown:
        for row in grouped(variants, lambda sample: view.across == "run" or sample.run.name).values():
            cells = {_column_of(sample, view.across): sample for sample in row}
            rows.append(Row(row[-1], [cells.get(column) for column in columns]))
    return Grid(
        headings=list(columns.values()),
        rows=rows,
        steps=sorted({step for _, step in places}),
        seeds=_seeds(samples),
        strengths=_strengths(samples),
        problems=problems,
    )


def _places(runs: Sequence[SampledRun], view: View) -> list[tuple[ShownRun, int]]:
    """The steps to read of each run."""
    if view.across == "step":
        every = sorted({step for sampled in runs for step in sampled.steps})
        wanted = view.steps or spread(every, _USUAL_STEPS, including=runs[0].recommended)
        return [(sampled.run, step) for sampled in runs for step in sampled.steps if step in wanted]
    places = []
    for sampled in runs:
        named = {"last": max(sampled.steps, default=None), "recommended": sampled.recommended}
        step = named[view.at] if isinstance(view.at, str) else view.at
        if step is not None and step in sampled.steps:
            places.append((sampled.run, step))
    return places


def _narrowed(variants: list[Sample], view: View) -> list[Sample]:
    """One prompt's samples with one seed and one strength, unless those are the columns.

    A prompt that lacks the wanted value, since it has one of its own, is shown with its first.
    """
    if view.across != "seed":
        seeds = _seeds(variants)
        seed = view.seed if view.seed in seeds else seeds[0]
        variants = [sample for sample in variants if sample.seed == seed]
    if view.across != "strength" and (strengths := _strengths(variants)):
        strength = next(value for value in (view.strength, 1, strengths[0]) if value in strengths)
        variants = [sample for sample in variants if sample.strength == strength or not sample.step]
    return variants


def _columns(runs: Sequence[SampledRun], samples: Sequence[Sample], across: Across) -> dict[str | float, str]:
    """Each column's heading."""
    if across == "run":
        return {sampled.run.name: sampled.run.title for sampled in runs}
    headings: dict[str | float, str] = {}
    for sample in sorted(samples, key=lambda sample: _column_of(sample, across)):
        names = {
            "step": sample.run.step_name(sample.step),
            "seed": f"Seed {sample.seed}",
            "strength": f"Strength {sample.strength:g}",
        }
        headings.setdefault(_column_of(sample, across), names[across])
    return headings


def _column_of(sample: Sample, across: Across) -> str | float:
    if across == "run":
        return sample.run.name
    return {"step": sample.step, "seed": sample.seed, "strength": sample.strength}[across]


def _seeds(samples: Sequence[Sample]) -> list[int]:
    return list(dict.fromkeys(sample.seed for sample in samples))


def _strengths(samples: Sequence[Sample]) -> list[float]:
    return sorted({sample.strength for sample in samples if sample.step})
