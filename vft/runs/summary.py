"""`vft status`: a run in a few lines, from its resource or from its files."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime

from vft.common.errors import UserError
from vft.common.formatting import duration, goodput, money, printable
from vft.protocol.status import Phase, Status
from vft.runs import history, paths, ranking, record_files
from vft.runs.history import Attempt, StepMetrics
from vft.runs.results import Result
from vft.runs.sweep_record import find_sweep
from vft.runs.sweep_summary import SweepSummary
from vft.runs.verdict import load_recommendation, load_verdict
from vft.store import Store


def status_of(output: Store) -> Status:
    if not output.present([paths.RUN]):
        if sweep := find_sweep(output):
            return SweepSummary.of(sweep)
        raise UserError(f"{output.url()} holds no run: it has no {paths.RUN}")
    return status_from(output, history.load_metrics(output), history.load_attempts(output))


def status_from(output: Store, steps: list[StepMetrics], attempts: list[Attempt]) -> Status:
    """A status from a run's files. They cannot tell that it has died, so it says when it last wrote."""
    if not attempts:
        return Status(phase=Phase.PENDING, message="Training has not started")
    last = attempts[-1]
    held_out = history.last_evaluation(steps)
    loss = history.mean_loss(steps)
    status = Status(
        progress=f"{last.last_step}/{last.total_steps}",
        step=last.last_step,
        saved_step=max(record_files.committed(output, paths.CHECKPOINTS), default=None),
        loss=None if loss is None else float(f"{loss:.4g}"),
        held_out_loss=held_out.loss if held_out else None,
        held_out=str(held_out) if held_out else None,
        started_at=attempts[0].started_at,
        goodput=goodput(history.time_shares(attempts)),
        warning=history.STOPPED_EARLY if last.stopped_early else None,
    )
    status = status.judged(load_recommendation(output))
    is_finished = record_files.find_intact(output, paths.RESULT, Result) is not None
    phase = phase_of(output, last, is_finished=is_finished)
    if phase is Phase.SUCCEEDED:
        return succeeded(status, output)
    status = status.but(phase=phase, message=last.ending or f"Last heard from at {moment(last.updated_at)}")
    done = last.last_step - last.first_step
    if phase is not Phase.TRAINING or not done:
        return status
    working = sum(dict(last.seconds).values()) - last.seconds.start_up
    return status.but(time_left=duration((last.total_steps - last.last_step) * working / done))


def phase_of(output: Store, last: Attempt, *, is_finished: bool) -> Phase:
    """The phase of a run that has begun to train, given its last attempt."""
    if is_finished:
        return Phase.SUCCEEDED
    if last.ending:
        return Phase.FAILED if last.failed else Phase.SUSPENDED
    last_checkpoint = f"{paths.checkpoint(last.total_steps)}/{paths.MANIFEST}"
    return Phase.SAMPLING if output.present([last_checkpoint]) else Phase.TRAINING


def succeeded(status: Status, output: Store) -> Status:
    export = output.url(ranking.result_export(output))
    message = "; ".join(filter(None, [f"The weights are in {export}", status.advice]))
    return status.but(phase=Phase.SUCCEEDED, message=message, export=export, time_left=None)


def closing_lines(output: Store, shown: str) -> Iterator[str]:
    """What `vft run` ends with. `shown` is the output as the user would name it."""
    if not output.present([paths.RUN]) and (sweep := find_sweep(output)):
        yield from SweepSummary.of(sweep).lines()
        named = shlex.quote(shown if "/" in shown else f"./{shown}")
        yield f"\nFor the winner's weights: vft fetch {named} FOLDER"
        return
    export = ranking.result_export(output)
    yield f"The weights are in {shown}/{export}"
    if export != paths.FINAL_EXPORT:
        yield f"That is the best step, as the run stopped early; the last is in {shown}/{paths.FINAL_EXPORT}"
    if verdict := load_verdict(output):
        yield from map(printable, [*verdict.notes, verdict.reason])
        if verdict.recommended:
            yield f"Its weights are in {shown}/{paths.export(verdict.recommended)}"
    yield f"The report is {shown}/{paths.REPORT}"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def lines(status: Status) -> Iterator[str]:
    if isinstance(status, SweepSummary):
        return status.lines()
    facts = {
        "Phase": status.phase if status.message == status.phase else f"{status.phase}: {status.message}",
        "Progress": status.progress,
        "Time left": status.time_left,
        "Loss": status.loss,
        "Held-out": status.held_out,
        "Verdict": status.verdict,
        "Saved step": status.saved_step,
        "Samples": status.previews.note,
        "Network": status.network,
        "Goodput": status.goodput,
        "GPU-hours": status.gpu_hours,
        "Cost": None if status.cost is None else money(status.cost, status.currency),
        "Straggler": status.straggler,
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
