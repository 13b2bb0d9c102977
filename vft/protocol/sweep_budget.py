"""Whether a trial's next stretch is expected to fit a sweep's budget, at the pace that has been measured."""

import math
from collections.abc import Sequence

from vft.protocol.sweep_halving import ranked
from vft.protocol.sweep_status import Trial, TrialState
from vft.protocol.sweep_trials import Sweep


def hours_left(sweep: Sweep, trials: Sequence[Trial]) -> float:
    return (sweep.spec.budget_gpu_hours or math.inf) - sum(trial.gpu_hours for trial in trials)


def fits(sweep: Sweep, trials: Sequence[Trial], index: int) -> bool:
    """Whether the budget covers the running trials up to their rungs. The one at `index` is the newcomer.

    The hours that the leader needs to finish are kept for it, unless they would not fit anyway.
    """
    if sweep.spec.budget_gpu_hours is None:
        return True
    left = hours_left(sweep, trials)
    if index and trials[index - 1].earlier_gpu_hours and not trials[index].was_seen:
        return left > 0  # The sweep is finding its earlier trials again, and this one may be paid for too.
    running = [place for place, trial in enumerate(trials) if trial.state is TrialState.RUNNING]
    if not any(trial.steps_done > sweep.first_step for trial in trials):  # One trial shows what a step costs.
        return left > 0 and running == [index]
    needs = {place: _hours(sweep, trials, place, to_the_end=False) for place in running}
    for leader in ranked(trials)[:1]:
        place = trials.index(leader)
        is_due = place != index and leader.state is not TrialState.FINISHED
        if is_due and (to_finish := _hours(sweep, trials, place, to_the_end=True)) <= left:
            needs[place] = to_finish
    return left > 0 and sum(needs.values()) <= left


def _hours(sweep: Sweep, trials: Sequence[Trial], index: int, *, to_the_end: bool) -> float:
    """What a trial needs up to its rung or its end, at its own pace or else at that of all trials."""
    trial = trials[index]
    longest = max(other.total_steps or other.steps_done for other in trials)
    end = trial.total_steps or sweep.trials[index].steps or longest
    if not to_the_end:
        end = min(sweep.rung_step(index, trial.rung) or end, end)
    measured = [trial] if trial.steps_done > sweep.first_step else trials
    measured = [one for one in measured if one.steps_done > sweep.first_step]
    hours = sum(one.gpu_hours - one.encoding_gpu_hours for one in measured)
    steps = sum(one.steps_done - sweep.first_step for one in measured)
    return max(end - max(trial.steps_done, sweep.first_step), 0) * hours / steps
