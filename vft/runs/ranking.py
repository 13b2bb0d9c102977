"""Ranks a run's steps by the curve of its held-out loss. Losses of two measures are never compared."""

import hashlib
import logging
from collections.abc import Collection, Iterable, Sequence

from vft.common.errors import UserError
from vft.protocol.stages import Standing
from vft.runs import history, paths, record_files
from vft.runs.history import Measure, StepMetrics
from vft.runs.manifests import ExportManifest
from vft.runs.run_record import Run, load_run
from vft.runs.verdict import load_verdict
from vft.store import Store

log = logging.getLogger(__name__)

Curve = dict[int, float]
"""The losses of one measure, by step."""


def curves(steps: Iterable[StepMetrics]) -> list[Curve]:
    """A curve for each measure that the run has had. The last is that of its newest loss.

    The measure changes when a fork has other captions, or a newer release measures at other noise levels.
    """
    found: dict[tuple[str, Measure | None], Curve] = {}
    for metrics in steps:
        if metrics.held_out:
            measure = (metrics.held_out.clips, metrics.held_out_measure)
            found[measure] = found.pop(measure, {})
            found[measure][metrics.step] = metrics.held_out.loss
    return list(found.values())


def current_curve(steps: Iterable[StepMetrics]) -> Curve:
    return next(reversed(curves(steps)), {})


def best_steps(steps: Iterable[StepMetrics], among: Collection[int], count: int) -> set[int]:
    """The `count` best of `among` under each measure. Of two equal steps the earlier one wins."""
    return {step for curve in curves(steps) for step in _ranked(curve, among)[:count]}


def on_held_out_clips(steps: Iterable[StepMetrics]) -> list[StepMetrics]:
    return [metrics for metrics in steps if metrics.held_out and metrics.held_out.clips == "heldOut"]


def standing(output: Store, steps: Sequence[StepMetrics], *, stopped_early: bool) -> Standing | None:
    """The last step's loss on held-out clips, or the best step's if the run has stopped early."""
    measured = on_held_out_clips(steps)
    curve = {step: loss for step, loss in current_curve(measured).items() if step}
    if not curve:
        return None
    step = _ranked(curve, curve)[0] if stopped_early else max(curve)
    measure = measured[-1].model_dump_json(include={"held_out_measure"}, exclude_none=True)
    verdict = load_verdict(output)
    candidates = [one for one in verdict.candidates if one.step == step] if verdict else []
    return Standing(
        step=step,
        loss=curve[step],
        measure=hashlib.sha256(measure.encode()).hexdigest()[:12],
        is_rejected=bool(candidates) and all(candidate.rejected_for for candidate in candidates),
    )


def load_standing(output: Store) -> Standing | None:
    last = history.load_last_attempt(output)
    stopped_early = last is not None and last.stopped_early
    return standing(output, history.load_newest_metrics(output), stopped_early=stopped_early)


def best_export(output: Store) -> str:
    """The folder of the export with the lowest held-out loss. It warns of a better step that has none."""
    steps = history.load_newest_metrics(output)
    if (last := history.last_evaluation(steps)) and last.clips == "training":
        raise UserError(
            f"{output.url()} measures no held-out clips, and the loss on training clips cannot tell which"
            " step is best; choose one by its samples, or start a new run with validation.holdoutClips"
        )
    if (best := _best_exported(output, steps)) is None:
        if load_run(output).spec.train.distillation:
            raise UserError(f"{output.url()} distils, and has no held-out loss; use --step recommended")
        raise UserError(f"{output.url()} has no export with a held-out loss yet")
    step, curve, folder = best
    lowest = _ranked(curve, curve)[0]
    if curve != current_curve(steps):
        log.warning("Warning: the newest held-out losses have another measure, and no export yet")
    elif lowest != step:
        log.warning("Warning: %s", _why_not_exported(lowest, load_run(output)))
    return folder


def result_export(output: Store) -> str:
    """The folder of a finished run's result: its best export if it stopped early, and else its last."""
    attempts = history.load_attempts(output)
    has_stopped_early = bool(attempts) and attempts[-1].stopped_early
    best = _best_exported(output, history.load_newest_metrics(output)) if has_stopped_early else None
    return best[2] if best else paths.FINAL_EXPORT


def _best_exported(output: Store, steps: Sequence[StepMetrics]) -> tuple[int, Curve, str] | None:
    """The best step under the newest measure that has an export, with that curve and the export's folder."""
    folders = {step: paths.export(step) for step in record_files.committed(output, paths.EXPORTS)}
    if final := record_files.find_intact(output, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", ExportManifest):
        folders.setdefault(final.step, paths.FINAL_EXPORT)
    for curve in reversed(curves(on_held_out_clips(steps))):
        if ranked := _ranked(curve, folders):
            return ranked[0], curve, folders[ranked[0]]
    return None


def _ranked(curve: Curve, among: Collection[int]) -> list[int]:
    return sorted((step for step in curve if step in among), key=lambda step: (curve[step], step))


def _why_not_exported(step: int, run: Run) -> str:
    if step == 0:
        return "no export has a lower held-out loss than the model had before it was trained"
    if step <= run.fork_step:
        return f"step {step} had a lower held-out loss, and belongs to the run that this one was forked from"
    return f"step {step} had a lower held-out loss, but has no export"
