"""A sweep's trials as `vft check` lists them, and what they are estimated to take together."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from vft.common.formatting import counted, money
from vft.common.records import Record
from vft.protocol.sweep_trials import Sweep, in_words
from vft_trainer.commands.check_cost import Amounts, Cost


class CheckedTrial(Record):
    name: str
    parameters: dict[str, Any]
    steps: int | None = None
    gpu_hours: Amounts | None = None
    """For training it to its end. A trial on a CPU has no estimate."""
    refusal: str | None = None


class Rung(Record):
    step: int
    trials: int
    """How many trials are expected to train up to this step."""


class SweepCost(Record):
    trials: list[CheckedTrial]
    rungs: list[Rung]
    """The last is the end of the longest run."""
    sweep_gpu_hours: Amounts | None
    """For encoding once, and for training as far as the rungs say."""
    sweep_cost: Amounts | None
    currency: str | None
    budget_gpu_hours: float | None
    has_halving: bool

    @classmethod
    def of(
        cls, sweep: Sweep, trials: list[CheckedTrial], encoding: Amounts, cost: Cost | None
    ) -> "SweepCost":
        rungs = list(_rungs(sweep, len(trials), max(trial.steps or 0 for trial in trials)))
        hours = amounts = None
        if estimated := [trial for trial in trials if trial.gpu_hours]:
            best, worst = (
                encoding[bound] + _training(estimated, rungs, sweep.first_step, bound) for bound in (0, 1)
            )
            hours = best, worst
            amounts = (best * cost.per_gpu_hour, worst * cost.per_gpu_hour) if cost else None
        return cls(
            trials=trials,
            rungs=rungs,
            sweep_gpu_hours=hours,
            sweep_cost=amounts,
            currency=cost.currency if cost else None,
            budget_gpu_hours=sweep.spec.budget_gpu_hours,
            has_halving=sweep.spec.halving is not None,
        )

    def lines(self) -> Iterator[str]:
        yield ""
        yield f"The sweep has {counted(len(self.trials), 'trial')}, and the above is about one of them:"
        for trial in self.trials:
            hours = f" ({_span(trial.gpu_hours)} GPU-hours to its end)" if trial.gpu_hours else ""
            refusal = f" (refused: {trial.refusal})" if trial.refusal else ""
            yield f"{trial.name}  {in_words(trial.parameters)}{hours}{refusal}"
        if len(self.rungs) > 1:
            yield "Halving   " + ", ".join(f"{rung.trials} to step {rung.step:,}" for rung in self.rungs)
        elif self.has_halving:
            yield "Warning   every trial ends by halving.firstStep, so none is stopped early"
        if not (total := self.sweep_gpu_hours):
            return
        yield f"In all    {_span(total)} GPU-hours, without start-up, captioning, validation and restarts"
        if cost := self.sweep_cost:
            yield f"Cost      {money(cost[0])} to {money(cost[1], self.currency)}"
        if (budget := self.budget_gpu_hours) and budget < total[1]:
            verb = "will" if budget < total[0] else "may"
            yield f"Warning   the budget of {budget:g} GPU-hours {verb} end the sweep early"


def _rungs(sweep: Sweep, trials: int, steps: int) -> Iterator[Rung]:
    if halving := sweep.spec.halving:
        step = halving.first_step
        while step < steps:
            yield Rung(step=step, trials=trials)
            step, trials = step * halving.factor, max(trials // halving.factor, 1)
    yield Rung(step=steps, trials=trials)


def _training(trials: Sequence[CheckedTrial], rungs: Sequence[Rung], first_step: int, bound: int) -> float:
    """Nobody knows yet which trials will go on, so each stretch costs what it does on average."""

    def hours(trial: CheckedTrial, start: int, end: int) -> float:
        assert trial.gpu_hours
        steps = trial.steps or 0
        return trial.gpu_hours[bound] * max(min(end, steps) - start, 0) / max(steps - first_step, 1)

    starts = [first_step, *(rung.step for rung in rungs)]
    return sum(
        rung.trials * statistics.fmean(hours(trial, start, rung.step) for trial in trials)
        for start, rung in zip(starts, rungs, strict=False)
    )


def _span(hours: Amounts) -> str:
    return " to ".join(f"{bound:,.0f}" if bound >= 100 else f"{bound:.3g}" for bound in hours)
