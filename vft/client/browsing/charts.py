"""Which charts one run or several get, and the points of their lines."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pydantic.alias_generators import to_snake

from vft.client.browsing.curves import Column, Curves, Points
from vft.client.browsing.overview import Measured
from vft.runs import ranking
from vft.runs.verdict import RunVerdict

SCORES = {
    "likeness": "Likeness",
    "adherence": "Follows prompt",
    "motion": "Motion",
    "flicker": "Flicker",
    "sharpness": "Sharpness",
    "variety": "Variety",
    "drift": "Drift",
    "similarity": "Similarity",
}
"""What the screens call each score."""

_TRAINING = {
    "loss": ("Training loss", "Noisy, since it depends on the timesteps drawn."),
    "loss_by_band": ("Loss by noise level", "0 is clean and 1 is pure noise."),
    "gradient_norm": ("Gradient norm", "Before clipping."),
    "learning_rate": ("Learning rate", ""),
    "samples_per_second": ("Examples a second", "Over all ranks."),
    "peak_memory_bytes": ("Peak memory", "In bytes, of the fullest rank."),
    "mfu": ("MFU", "The share of the GPUs' peak speed, without recomputation."),
}
_BESIDE = {
    "held_out_by_level": ("Held-out loss by noise level", "0 is clean and 1 is pure noise."),
    "held_out_by_set": ("Loss at fixed noise, by set", ""),
}


@dataclass(frozen=True)
class Line:
    name: str
    colour: int
    points: Points
    is_dashed: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    lines: list[Line] = field(default_factory=list)


@dataclass(frozen=True)
class _Series:
    """One line of one run, before it is thinned."""

    title: str
    note: str
    label: str
    column: Column
    is_a_part: bool = False
    """Whether it is one of many, such as a noise level's. Among several runs, each gets its own chart."""


def charts_of(runs: Sequence[Measured], start: float, end: float) -> list[Chart]:
    """One run's lines differ in colour. Of several runs each has one colour, and dashes for more lines."""
    charts: dict[str, Chart] = {}
    for place, run in enumerate(runs):
        for series in (*_held_out(run.curves), *_scores(run.verdict), *_others(run.curves)):
            points = series.column.between(start, end)
            is_apart = series.is_a_part and len(runs) > 1
            title = f"{series.title}: {series.label}" if is_apart else series.title
            lines = charts.setdefault(title, Chart(title, series.note)).lines
            if len(runs) == 1:
                lines.append(Line(series.label or title, len(lines), points))
            else:
                is_further = any(line.colour == place for line in lines)
                name = f"{run.shown.title}: {series.label}" if is_further else run.shown.title
                lines.append(Line(name, place, points, is_dashed=is_further))
    return list(charts.values())


def _held_out(curves: Curves) -> Iterator[_Series]:
    if not (last := curves.evaluated and curves.evaluated[-1].held_out):
        return
    title, note = (
        "Held-out loss",
        "The same clips, noise and timesteps each time. If it falls, the model learns.",
    )
    if last.clips == "training":
        title, note = "Loss on fixed training clips", "No clips are held out, so it cannot show overfitting."
    *earlier, current = ranking.curves(curves.evaluated)
    yield _Series(title, note, "", _column(current))
    beside = {metrics.step: metrics.training_clips_loss for metrics in curves.evaluated}
    if on_training_clips := {step: loss for step in current if (loss := beside[step]) is not None}:
        yield _Series(title, note, "On a few training clips", _column(on_training_clips))
    for curve in earlier:
        yield _Series(title, note, f"By another measure, up to step {max(curve):,}", _column(curve))


def _scores(verdict: RunVerdict | None) -> Iterator[_Series]:
    candidates = verdict.candidates if verdict else []
    base = [verdict.base] if verdict and verdict.base else []
    strengths = sorted({candidate.strength for candidate in candidates}, key=lambda value: abs(value - 1))
    for score, title in SCORES.items():
        for strength in strengths:
            own = [*base, *(candidate for candidate in candidates if candidate.strength == strength)]
            if values := {
                candidate.step: candidate.scores[score] for candidate in own if score in candidate.scores
            }:
                label = f"Strength {strength:g}" if len(strengths) > 1 else ""
                yield _Series(title, "The mean score of a step's samples.", label, _column(values))


def _others(curves: Curves) -> Iterator[_Series]:
    for name, (title, note) in (_BESIDE | _TRAINING).items():
        for key in sorted(key for own, key in curves.columns if own == name):
            yield _Series(title, note, key, curves.columns[name, key], is_a_part=bool(key))
    for name, label in (("figures", "In training"), ("held_out_figures", "At fixed noise")):
        for key in (key for own, key in curves.columns if own == name):
            title = to_snake(key).replace("_", " ").capitalize()
            yield _Series(title, "A figure of the run's method.", label, curves.columns[name, key])


def _column(values: Mapping[int, float]) -> Column:
    return Column(array("q", values), array("d", values.values()))
