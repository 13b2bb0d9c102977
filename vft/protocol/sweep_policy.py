"""A sweep's state machine, which the operator and `vft run` share. It is pure.

A launcher reports how each trial stands, and gets the next status. It stores that status first, and then
has each running trial follow its `order`, so it may be killed at any point.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from vft.common.formatting import counted
from vft.protocol import sweep_budget
from vft.protocol.stages import Standing
from vft.protocol.sweep_halving import is_at_its_rung, promotions, ranked
from vft.protocol.sweep_status import SWEEP_ENDED, SweepPhase, SweepStatus, Trial, TrialState
from vft.protocol.sweep_trials import PlannedTrial, Sweep, in_words

REDEFINED = (
    "the sweep's parameters, seed, halving or recipe have changed, and new trials would not compare with"
    " those that have trained; undo the change, or make a new sweep with another output"
)
_NOTE_CHARACTERS = 300
_HOURS_DIGITS = 6


@dataclass(frozen=True, kw_only=True)
class TrialReport:
    """How a trial's run stands. It is running until it has carried out its last order."""

    state: TrialState
    gpu_hours: float = 0
    """The hours that the launcher itself has counted."""
    stored_gpu_hours: float = 0
    """The hours of training that the trial's files record, whichever launcher spent them."""
    encoding_gpu_hours: float = 0
    steps_done: int = 0
    total_steps: int | None = None
    is_encoded: bool = False
    standing: Standing | None = None
    note: str | None = None


def advance(
    sweep: Sweep,
    status: SweepStatus,
    reports: Mapping[str, TrialReport],
    now: datetime,
    *,
    problem: str | None = None,
) -> SweepStatus:
    """The next status. A trial that has no report has yet to be made, or has been deleted.

    A `problem` that the launcher has found stops the trials, and fails the sweep for as long as it lasts.
    """
    if is_redefined(sweep, status):
        problem = REDEFINED
    elif status.definition != sweep.definition:  # Nothing has trained, so the sweep starts anew.
        status = status.but(definition=sweep.definition, trials=(), measure=None, is_encoded=False)
    status = _with_reports(status, reports)
    problem = problem or shared_failure(sweep, status)
    is_held_back = False
    if problem or sweep.spec.suspend:
        status = status.but(trials=_stopped(status.trials))
    elif sweep_budget.hours_left(sweep, status.trials) <= 0:
        status = status.but(trials=_stopped(status.trials, with_a_result=True))
        is_held_back = any(_moves(sweep, status.trials))
    else:
        status, is_held_back = _with_started(sweep, status)
    status = _with_totals(status, now).but(progress=f"{len(status.trials)}/{len(sweep.trials)}")
    if problem:
        return _in_phase(status, SweepPhase.FAILED, problem, now)
    return _in_phase(status, *_described(sweep, status, is_held_back=is_held_back), now)


def halted(
    status: SweepStatus, reports: Mapping[str, TrialReport], problem: str, now: datetime
) -> SweepStatus:
    """The next status of a sweep whose spec gives no valid trials."""
    status = _with_reports(status, reports)
    return _in_phase(
        _with_totals(status.but(trials=_stopped(status.trials)), now), SweepPhase.FAILED, problem, now
    )


def is_redefined(sweep: Sweep, status: SweepStatus) -> bool:
    """Whether the spec no longer describes trials that have trained, or may be taking their first steps."""
    may_train = status.is_encoded and _count(status.trials, TrialState.RUNNING) > 0
    return (
        may_train or any(trial.steps_done for trial in status.trials)
    ) and status.definition != sweep.definition


def shared_failure(sweep: Sweep, status: SweepStatus) -> str | None:
    """Says so if all trials so far have failed alike before training, and no parameter can be to blame.

    A parameter is cleared once the failed trials have had two of its values, or the only one that it has.
    """
    trials = status.trials
    if status.is_encoded or not 0 < _count(trials, TrialState.FAILED) == len(trials) < len(sweep.trials):
        return None
    reasons = {(trial.note or "").replace(trial.name, "") for trial in trials}  # It may name its output.
    if len(reasons) > 1 or _varied(sweep.trials[: len(trials)]) != _varied(sweep.trials):
        return None
    return (
        f"The first {len(trials)} trials failed alike before training, so no other starts until the sweep is"
        f" corrected or retried; {trials[0].name}: {trials[0].note}"
    )


def _varied(trials: Sequence[PlannedTrial]) -> set[str]:
    """The paths of the parameters in which these trials differ."""
    first = trials[0].parameters
    return {path for trial in trials for path, value in trial.parameters.items() if value != first[path]}


def retried(status: SweepStatus) -> SweepStatus:
    """Lets the trials that have failed go on, each in its turn."""
    trials = (
        trial.but(state=TrialState.PAUSED, retries=trial.retries + 1, was_seen=False, note=None)
        if trial.state is TrialState.FAILED
        else trial
        for trial in status.trials
    )
    return status.but(trials=tuple(trials))


def order(sweep: Sweep, index: int, trial: Trial) -> dict[str, Any]:
    """The spec of a running trial that is not told to save and stop.

    It has no time to live yet, or it might be deleted before its result is noted.
    """
    spec = {key: value for key, value in sweep.trials[index].spec.items() if key != "ttlSecondsAfterFinished"}
    pause = 1 if trial.stop == "measure" else sweep.rung_step(index, trial.rung)
    return spec | ({"pauseAtStep": pause} if pause else {})


def _with_reports(status: SweepStatus, reports: Mapping[str, TrialReport]) -> SweepStatus:
    own = [reports[trial.name] for trial in status.trials if trial.name in reports]
    measures = (report.standing.measure for report in own if report.standing)
    measure = status.measure or next(measures, None)
    return status.but(
        trials=tuple(_reported(trial, reports.get(trial.name), measure) for trial in status.trials),
        measure=measure,
        is_encoded=status.is_encoded or any(report.is_encoded or report.steps_done for report in own),
    )


def _reported(trial: Trial, report: TrialReport | None, measure: str | None) -> Trial:
    if report is None:
        if trial.was_seen and trial.state in {TrialState.RUNNING, TrialState.PAUSED}:
            return trial.but(state=TrialState.DELETED)
        return trial.but(state=TrialState.PAUSED) if trial.stop == "save" else trial
    earlier = max(round(report.stored_gpu_hours - report.gpu_hours, _HOURS_DIGITS), trial.earlier_gpu_hours)
    trial = trial.but(
        was_seen=True,
        gpu_hours=max(round(earlier + report.gpu_hours, _HOURS_DIGITS), trial.gpu_hours),
        earlier_gpu_hours=earlier,
        encoding_gpu_hours=max(round(report.encoding_gpu_hours, _HOURS_DIGITS), trial.encoding_gpu_hours),
        steps_done=report.steps_done or trial.steps_done,
        total_steps=report.total_steps or trial.total_steps,
    )
    if trial.state is TrialState.FAILED and report.state is TrialState.RUNNING:  # Its user has retried it.
        return trial.but(state=TrialState.RUNNING, note=None)
    if trial.state is not TrialState.RUNNING or report.state is TrialState.RUNNING:
        return trial
    return _at_rest(trial, report, measure)


def _at_rest(trial: Trial, report: TrialReport, measure: str | None) -> Trial:
    standing = report.standing
    if report.state is TrialState.FAILED:
        return _lost(trial, TrialState.FAILED, report.note)
    if report.state is TrialState.PAUSED and trial.stop == "save":
        return trial.but(state=TrialState.PAUSED)
    if standing is None:
        return _lost(trial, TrialState.FAILED, "it has no loss on held-out clips")
    if standing.measure != measure:
        note = "its held-out loss has another measure than the first trial's; the dataset may have changed"
        return _lost(trial, TrialState.FAILED, note)
    trial = trial.but(state=report.state, step=standing.step, held_out_loss=standing.loss)
    if standing.is_rejected and report.state is TrialState.FINISHED:
        return _lost(trial, TrialState.REJECTED, f"its verdict rejects step {standing.step}")
    if report.state is TrialState.PAUSED and not trial.stop:
        return trial.but(rung_losses=(*trial.rung_losses[: trial.rung], standing.loss))
    return trial


def _lost(trial: Trial, state: TrialState, note: str | None) -> Trial:
    return trial.but(state=state, stop=None, note=note and note[:_NOTE_CHARACTERS])


def _stopped(trials: Sequence[Trial], *, with_a_result: bool = False) -> tuple[Trial, ...]:
    """Stops the running trials. `with_a_result`, the furthest is measured first if none has a loss yet."""
    running = [trial for trial in trials if trial.state is TrialState.RUNNING]
    may_be_measured = [trial for trial in running if trial.stop != "save"]
    furthest = max(may_be_measured, key=lambda trial: (bool(trial.stop), trial.steps_done), default=None)
    measured = furthest if with_a_result and not ranked(trials) else None
    return tuple(
        trial.but(stop="measure" if trial is measured else "save")
        if trial.state is TrialState.RUNNING
        else trial
        for trial in trials
    )


def _moves(sweep: Sweep, trials: Sequence[Trial]) -> Iterator[tuple[int, Trial]]:
    """Each trial that could run next, with its index and as it would then be, from the most urgent.

    New trials come before promotions, so that a rung has as many to choose from as it can.
    """
    for index, trial in enumerate(trials):
        if trial.state is TrialState.PAUSED and not is_at_its_rung(trial):
            yield index, trial.but(state=TrialState.RUNNING, stop=None)
    if len(trials) < len(sweep.trials):
        yield len(trials), Trial(name=sweep.trials[len(trials)].name, state=TrialState.RUNNING)
    for index in promotions(trials, sweep.spec.halving.factor) if sweep.spec.halving else ():
        yield index, trials[index].but(state=TrialState.RUNNING, rung=trials[index].rung + 1, stop=None)


def _with_started(sweep: Sweep, status: SweepStatus) -> tuple[SweepStatus, bool]:
    """Fills the free places, and says whether the budget keeps one empty."""
    places = sweep.spec.parallelism if status.is_encoded else 1
    trials = status.trials
    while _count(trials, TrialState.RUNNING) < places and (moves := list(_moves(sweep, trials))):
        options = ((index, (*trials[:index], trial, *trials[index + 1 :])) for index, trial in moves)
        chosen = next((after for index, after in options if sweep_budget.fits(sweep, after, index)), None)
        if chosen is None:
            return status.but(trials=trials), True
        trials = chosen
    return status.but(trials=trials), False


def _count(trials: Sequence[Trial], state: TrialState) -> int:
    return sum(trial.state is state for trial in trials)


def _with_totals(status: SweepStatus, now: datetime) -> SweepStatus:
    leader = next(iter(ranked(status.trials)), None)
    return status.but(
        started_at=status.started_at or now,
        gpu_hours=round(sum(trial.gpu_hours for trial in status.trials), _HOURS_DIGITS),
        leader=leader.name if leader else None,
        held_out=f"{leader.held_out_loss:.4g} at step {leader.step}" if leader else None,
    )


def _described(sweep: Sweep, status: SweepStatus, *, is_held_back: bool) -> tuple[SweepPhase, str]:
    trials = status.trials
    running = _count(trials, TrialState.RUNNING)
    if sweep.spec.suspend:
        stopping = f"Waiting for {counted(running, 'trial')} to stop"
        return (
            SweepPhase.SUSPENDED,
            stopping if running else "Suspended; set spec.suspend to false to continue",
        )
    if running:
        counts = (f"{count} {state.lower()}" for state in TrialState if (count := _count(trials, state)))
        reason = "; the budget has no room for more" if is_held_back else ""
        if (is_held_back or not status.is_encoded) and not any(trial.steps_done for trial in trials):
            reason = "; the others wait until it trains"
        return SweepPhase.RUNNING, f"Trials: {', '.join(counts)}{reason}"
    spent = "; the budget has no room for more, so raise budgetGpuHours to continue" if is_held_back else ""
    for planned, trial in zip(sweep.trials, trials, strict=False):
        if trial.name == status.leader:
            paused = "" if trial.state is TrialState.FINISHED else f", paused at step {trial.step}"
            return (
                SweepPhase.SUCCEEDED,
                f"{trial.name} wins with {in_words(planned.parameters)}{paused}{spent}",
            )
    causes = (f"; {trial.name}: {trial.note or trial.state.lower()}" for trial in trials if trial.is_out)
    return SweepPhase.FAILED, f"No trial has a result that can win{next(causes, '')}{spent}"


def _in_phase(status: SweepStatus, phase: SweepPhase, message: str, now: datetime) -> SweepStatus:
    finished_at = (status.finished_at or now) if phase in SWEEP_ENDED else None
    return status.but(phase=phase, message=message, finished_at=finished_at)
