"""Lays out line charts, which the template draws as SVG."""

import collections
import math
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from pydantic.alias_generators import to_snake

from vft.protocol.stages import Evaluation
from vft.runs import ranking
from vft.runs.history import BANDS, Measure, StepMetrics

Points = list[tuple[float, float]]
SetCurves = dict[str, dict[int, Evaluation]]
"""One run's losses, by the name of the set and then by step."""

_LEFT = 50
_RIGHT = 18
_TOP = 10
_BOTTOM = 26
_MOST_POINTS = 100
_CLIPS = {"heldOut": "held-out clips", "training": "fixed training clips"}


@dataclass(frozen=True)
class Chart:
    """One chart, with its positions in pixels."""

    title: str
    note: str
    width: int
    height: int
    lines: dict[str, Points]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    left: int = _LEFT


def evaluation_chart(steps: list[StepMetrics], total: int) -> Chart | None:
    measured = [(step.step, step.held_out) for step in steps if step.held_out]
    if not measured:
        return None
    title = "Held-out loss"
    note = "The same clips, noise and timesteps each time. If it falls, the model learns."
    if measured[-1][1].clips == "training":
        title = "Loss on fixed training clips"
        note = "The same noise and timesteps each time. No clips are held out, so it cannot show overfitting."
    *earlier, current = ranking.curves(steps)
    lines: dict[str, Points] = {title: list(current.items())}
    beside = [(step.step, step.training_clips_loss) for step in steps if step.step in current]
    if on_training_clips := [(float(step), loss) for step, loss in beside if loss is not None]:
        lines["On a few training clips"] = on_training_clips
        note += " If it rises while that on training clips falls, the model overfits."
    for curve in earlier:
        lines[f"By another measure, up to step {max(curve):,}"] = list(curve.items())
    return _chart(title, note, lines, total, size=(1080, 200))


def set_charts(steps: list[StepMetrics], total: int) -> Iterator[Chart]:
    """Each set has an axis of its own, since the losses of pictures and videos lie far apart."""
    measured = [(step.step, step.held_out_by_set) for step in steps if step.held_out_by_set]
    for name, last in measured[-1][1].items() if measured else ():
        note = "Held-out loss." if last.clips == "heldOut" else "Loss on fixed training clips."
        points: Points = [(step, by_set[name].loss) for step, by_set in measured if name in by_set]
        yield _chart(name, note, {name: points}, total, size=(340, 190))


def level_charts(runs: Mapping[str, list[StepMetrics]], total: int) -> Iterator[Chart]:
    """The held-out loss at each noise level, with a line for each run."""
    levels = {level for steps in runs.values() for step in steps for level in step.held_out_by_level or ()}
    for level in sorted(levels, key=float):
        lines: dict[str, Points] = {
            name: [(step.step, loss) for step in steps if (loss := (step.held_out_by_level or {}).get(level))]
            for name, steps in runs.items()
        }
        if any(lines.values()):
            yield _chart(f"At noise level {level}", "", lines, total, size=(340, 150))


def comparison_charts(runs: Mapping[str, list[StepMetrics]], total: int) -> Iterator[Chart]:
    """A chart for each measure of the held-out loss, so that only losses that compare share an axis."""
    by_measure: dict[tuple[str, Measure | str], dict[str, Points]] = {}
    for name, steps in runs.items():
        for step in steps:
            if step.held_out:
                measure = step.held_out.clips, step.held_out_measure or name
                lines = by_measure.setdefault(measure, {run: [] for run in runs})
                lines[name].append((step.step, step.held_out.loss))
    is_split = len(by_measure) > 1
    note = "Each measure has a chart of its own. Only lines in one chart can be ranked." if is_split else ""
    for (clips, _), lines in by_measure.items():
        title = "Held-out loss" if clips == "heldOut" else "Loss on fixed training clips"
        yield _chart(title, note, lines, total, size=(1080, 180 if is_split else 280))
        note = ""


def set_comparison_charts(runs: Mapping[str, SetCurves], total: int) -> Iterator[Chart]:
    """A chart for each set, with a line for each run that has it."""
    for name in dict.fromkeys(name for sets in runs.values() for name in sets):
        curves = {run: sets.get(name, {}) for run, sets in runs.items()}
        lines: dict[str, Points] = {
            run: [(step, held_out.loss) for step, held_out in curve.items()] for run, curve in curves.items()
        }
        clips = {held_out.clips for curve in curves.values() for held_out in curve.values()}
        note = ", or on ".join(words for kind, words in _CLIPS.items() if kind in clips)
        yield _chart(f"Set {name}", f"On {note}.", lines, total, size=(340, 190))


def training_charts(steps: list[StepMetrics], total: int) -> Iterator[Chart]:
    def series(value: Callable[[StepMetrics], float | None], scale: float = 1) -> Points:
        return _averaged([(step.step, found * scale) for step in steps if (found := value(step)) is not None])

    def band(name: str) -> Points:
        return series(lambda step: (step.loss_by_band or {}).get(name))

    drawn = {
        ("Training loss", "Noisy, since it depends on the timesteps drawn."): {"": series(lambda s: s.loss)},
        ("Loss by noise level", "0 is clean and 1 is pure noise."): {name: band(name) for name in BANDS},
        ("Gradient norm", "Before clipping."): {"": series(lambda s: s.gradient_norm)},
        ("Learning rate", ""): {"": series(lambda s: s.learning_rate)},
        ("Examples a second", "Over all ranks."): {"": series(lambda s: s.samples_per_second)},
        ("Peak memory, GB", "Of the fullest rank."): {"": series(lambda s: s.peak_memory_bytes, 1e-9)},
        ("MFU, percent", "Without recomputation."): {"": series(lambda s: s.mfu, 100)},
    }
    for (title, note), lines in drawn.items():
        if any(lines.values()):
            yield _chart(title, note, lines, total, size=(340, 190), from_zero="loss" not in title.lower())
    yield from _figure_charts(steps, total)


def _figure_charts(steps: list[StepMetrics], total: int) -> Iterator[Chart]:
    """What the run's method measures besides its loss, in training and at fixed noise."""
    figures = collections.defaultdict[str, dict[str, Points]](dict)
    for step in steps:
        for line, values in (("In training", step.figures), ("At fixed noise", step.held_out_figures)):
            for name, value in (values or {}).items():
                figures[name].setdefault(line, []).append((step.step, value))
    for name, lines in figures.items():
        title = to_snake(name).replace("_", " ").capitalize()
        yield _chart(
            title, "", {line: _averaged(points) for line, points in lines.items()}, total, size=(340, 190)
        )


def _averaged(points: Points) -> Points:
    size = math.ceil(len(points) / _MOST_POINTS) or 1
    groups = (zip(*points[start : start + size], strict=True) for start in range(0, len(points), size))
    return [(statistics.fmean(steps), statistics.fmean(values)) for steps, values in groups]


def _chart(
    title: str,
    note: str,
    lines: Mapping[str, Points],
    total: int,
    *,
    size: tuple[int, int],
    from_zero: bool = False,
) -> Chart:
    (width, height) = size
    values = [value for points in lines.values() for _, value in points]
    low, high = 0 if from_zero else min(values), max(values)
    if high - low <= 1e-6 * abs(high):
        low, high = min(low, 0), max(high, 0) or 1
    y_ticks = _round_numbers(low, high)
    low, high = y_ticks[0], y_ticks[-1]
    total = max(total, 1, *(round(points[-1][0]) for points in lines.values() if points))

    def x(step: float) -> float:
        return round(_LEFT + (width - _LEFT - _RIGHT) * step / total, 1)

    def y(value: float) -> float:
        return round(_TOP + (height - _TOP - _BOTTOM) * (high - value) / (high - low), 1)

    return Chart(
        title,
        note,
        width,
        height,
        lines={name: [(x(step), y(value)) for step, value in points] for name, points in lines.items()},
        x_ticks=[
            (x(step), f"{step:,.0f}") for step in _round_numbers(0, total) if step <= total and not step % 1
        ],
        y_ticks=[(y(value), f"{value:.6g}") for value in y_ticks],
    )


def _round_numbers(low: float, high: float) -> list[float]:
    """About five ticks, from `low` or below to `high` or above."""
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5)
    return [gap * count for count in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
