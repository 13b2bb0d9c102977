"""What follows an attempt that did not complete. The operator and `vft run` both ask here."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from vft.protocol.stage_table import STAGES, stage_after
from vft.protocol.stages import Outcome, Plan, Progress, Stage, Verdict

MAX_FAILURES = 3
"""Attempts in a row that may fail, or go back to the scan, with nothing new saved to show for it."""
BACK_OFF = timedelta(seconds=10)
"""The pause after the first failure. It doubles with each further one."""


@dataclass(frozen=True)
class Failures:
    """The counts against `MAX_FAILURES`. A new checkpoint clears both."""

    in_a_row: int = 0
    """A stage that completes clears this."""
    rescans: int = 0
    """Counted apart, since the scan that succeeds in between clears the other."""


@dataclass(frozen=True)
class Restart:
    stage: Stage
    failures: Failures
    pause: timedelta | None = None


@dataclass(frozen=True)
class Skip:
    """The stage has failed for good, and the run goes on without it."""

    next_stage: Stage
    warning: str


@dataclass(frozen=True)
class Fail:
    message: str
    failures: Failures


def after_failure(
    stage: Stage, plan: Plan, outcome: Outcome, failures: Failures, progress: Iterable[Progress | None]
) -> Restart | Skip | Fail:
    """Decides how the run goes on. `progress` is that of each of the attempt's pods."""
    if outcome.verdict is Verdict.INTERRUPTED:
        return Restart(stage, failures)
    if outcome.verdict is Verdict.REFUSED:
        return _give_up(stage, plan, outcome.message, failures)
    # Each attempt of such a stage counts its own entries, so any that it saved are new.
    has_saved = STAGES[stage].has_independent_pods and any(pod and pod.saved for pod in progress)
    is_stale = outcome.verdict is Verdict.STALE
    failures = Failures(1 if has_saved else failures.in_a_row + 1, failures.rescans + is_stale)
    if (count := max(failures.in_a_row, failures.rescans)) >= MAX_FAILURES:
        message = f"{outcome.message} ({count} attempts in a row failed without progress)"
        return _give_up(stage, plan, message, failures)
    if is_stale:
        return Restart(Stage.SCAN, failures)
    return Restart(stage, failures, BACK_OFF * 2 ** (failures.in_a_row - 1))


def _give_up(stage: Stage, plan: Plan, message: str, failures: Failures) -> Skip | Fail:
    if (warning := STAGES[stage].skip_warning) and (next_stage := stage_after(stage, plan)):
        return Skip(next_stage, f"{warning}: {message}")
    return Fail(message, failures)
