"""`vft status`: a run in a few lines, from its resource or from its files."""

from collections.abc import Iterator
from datetime import UTC, datetime

from vft import history, layout, runfiles
from vft.errors import UserError
from vft.history import Attempt, StepMetrics
from vft.runfiles import Result
from vft.status import Phase, Status
from vft.store import Store
from vft.wording import duration, printable

_RECENT_STEPS = 50


def status_of(output: Store) -> Status:
    if not output.present([layout.RUN]):
        raise UserError(f"{output.url()} holds no run: it has no {layout.RUN}")
    return status_from(output, history.load_metrics(output), history.load_attempts(output))


def status_from(output: Store, steps: list[StepMetrics], attempts: list[Attempt]) -> Status:
    """Files cannot tell that a run has died, so this says when it was last heard from."""
    if not attempts:
        return Status(phase=Phase.PENDING, message="Training has not started")
    last, held_out = attempts[-1], history.last_evaluation(steps)
    losses = [step.loss for step in steps[-_RECENT_STEPS:] if step.loss is not None]
    status = Status(
        progress=f"{last.last_step}/{last.total_steps}",
        step=last.last_step,
        saved_step=max(runfiles.committed(output, layout.CHECKPOINTS), default=None),
        loss=float(f"{sum(losses) / len(losses):.4g}") if losses else None,
        held_out_loss=held_out.loss if held_out else None,
        held_out=str(held_out) if held_out else None,
        started_at=attempts[0].started_at,
    )
    if runfiles.find_whole(output, layout.RESULT, Result):
        return succeeded(status, output)
    if last.ending:
        return status.but(phase=Phase.FAILED if last.failed else Phase.SUSPENDED, message=last.ending)
    heard = f"Last heard from at {moment(last.updated_at)}"
    if status.saved_step == last.total_steps:
        return status.but(phase=Phase.SAMPLING, message=heard)
    done, working = last.last_step - last.first_step, sum(dict(last.seconds).values()) - last.seconds.start_up
    left = duration((last.total_steps - last.last_step) * working / done) if done else None
    return status.but(phase=Phase.TRAINING, message=heard, time_left=left)


def succeeded(status: Status, output: Store) -> Status:
    export = output.url(layout.FINAL_EXPORT)
    return status.but(
        phase=Phase.SUCCEEDED, message=f"The weights are in {export}", export=export, time_left=None
    )


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def lines(status: Status) -> Iterator[str]:
    facts = {
        "Phase": f"{status.phase}: {status.message}",
        "Progress": status.progress,
        "Time left": status.time_left,
        "Loss": status.loss,
        "Held-out": status.held_out,
        "Saved step": status.saved_step,
        "Samples": status.previews.note,
        "Network": status.network,
        "Warning": status.warning,
    }
    return (f"{name:<12}{printable(str(value))}" for name, value in facts.items() if value is not None)


def one_line(status: Status) -> str:
    figures = {
        "": status.progress,
        "loss ": status.loss,
        "held-out ": status.held_out,
        "left ": status.time_left,
    }
    known = [f"{label}{value}" for label, value in figures.items() if value is not None]
    return printable("  ".join([f"{status.phase:<10}", *known, status.message]))
