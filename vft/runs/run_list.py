"""Finds the runs and sweeps under a prefix, and reads the little that a list shows of each."""

import collections
import logging
import posixpath
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import AwareDatetime

from vft.common.errors import UserError
from vft.common.formatting import redacted
from vft.common.records import Record
from vft.protocol.stages import Evaluation
from vft.protocol.status import Phase
from vft.protocol.sweep_status import TrialState
from vft.runs import history, paths, record_files, summary
from vft.runs.history import Attempt, Measure
from vft.runs.results import Result
from vft.runs.run_record import RunOutline
from vft.runs.sweep_record import SweepRecord, TrialRecord
from vft.runs.verdict import verdict_or_damage
from vft.runs.walk import MOST_LEVELS, walk
from vft.spec.chosen import Settings, differing_choices
from vft.spec.differences import UNSET
from vft.store import Store

log = logging.getLogger(__name__)


class ListedRun(Record):
    name: str
    """The run's folder below the prefix, or "." for the prefix itself."""
    output: str
    phase: Phase
    model: str
    """The run's `model.source`."""
    updated_at: AwareDatetime
    """When the run last trained, or when it was scanned if it has not trained yet."""
    step: int | None = None
    total_steps: int | None = None
    held_out_loss: float | None = None
    held_out: str | None = None
    held_out_measure: int | None = None
    """Within one list, two held-out losses can be ranked only if their runs have the same number here."""
    recommended_step: int | None = None
    recommended_strength: float | None = None
    verdict: str | None = None
    damage: str | None = None
    """Why the run's verdict cannot be read."""
    gpu_hours: float = 0.0
    settings: dict[str, str] = {}
    """The settings that a user chose, and that are not the same in all the listed runs."""
    sweep: str | None = None
    """The name of the listed sweep of which the run is a trial."""
    trial_state: TrialState | None = None
    """The state of a trial, as its sweep last recorded it."""


class ListedSweep(SweepRecord):
    """A sweep's record, whose `name` is here its folder below the prefix."""

    output: str

    def run_name(self, trial: str) -> str:
        """The name that a trial has among the listed runs."""
        return posixpath.normpath(f"{self.name}/{trial}")


class ListProblem(Record):
    """A run or a sweep that could not be read."""

    name: str
    message: str


class Listing(Record):
    runs: list[ListedRun] = []
    """All runs by name, with the trials of the sweeps among them."""
    sweeps: list[ListedSweep] = []
    problems: list[ListProblem] = []


@dataclass(frozen=True)
class _FoundRun:
    """A run, with what is needed to set it against the others."""

    listed: ListedRun
    settings: Settings
    measure: Hashable = None


def list_all(root: Store) -> Listing:
    folders = sorted(walk(root, _find_run), key=lambda folder: folder.name)
    sweeps = [
        ListedSweep(**dict(folder.sweep.but(name=folder.name)), output=folder.store.url())
        for folder in folders
        if folder.sweep
    ]
    return Listing(
        runs=list(_side_by_side([folder.found for folder in folders if folder.found], sweeps)),
        sweeps=sweeps,
        problems=[
            ListProblem(name=folder.name, message=folder.problem) for folder in folders if folder.problem
        ],
    )


def list_runs(root: Store) -> list[ListedRun]:
    """Only the runs. It logs the problems, and raises if there is no run."""
    listing = list_all(root)
    for problem in listing.problems:
        log.warning("Warning: %s", problem.message)
    if not listing.runs:
        raise no_run_in(root.url())
    return listing.runs


def usual_settings(runs: Sequence[ListedRun]) -> dict[str, str]:
    """The value that most of the runs have, of each setting in which some differ."""
    counts = collections.Counter(setting for run in runs for setting in run.settings.items())
    half = len(runs) / 2
    return {path: value for (path, value), count in counts.items() if count > half and value != UNSET}


def no_run_in(prefix: str) -> UserError:
    return UserError(f"there is no run in {prefix}, or up to {MOST_LEVELS} folders below it")


def _find_run(output: Store, name: str) -> _FoundRun | None:
    if not (run := record_files.find(output, paths.RUN, RunOutline)):
        return None
    settings = Settings.of(run.spec, run.defaults)
    last = history.load_last_attempt(output)
    listed = ListedRun(
        name=name,
        output=output.url(),
        phase=Phase.PENDING,
        model=redacted(run.spec.model.source),
        updated_at=last.updated_at if last else datetime.fromtimestamp(output.stat(paths.RUN).modified, UTC),
    )
    if last is None:
        return _FoundRun(listed, settings)
    result = record_files.find_intact(output, paths.RESULT, Result)
    verdict, damage = verdict_or_damage(output) if run.spec.validation.prompts else (None, [])
    for message in damage:
        log.warning("Warning: %s", message)
        listed = listed.but(damage=redacted(message))
    if verdict and (advice := verdict.recommendation()):
        listed = listed.but(
            recommended_step=advice.step, recommended_strength=advice.strength, verdict=advice.reason
        )
    listed = listed.but(
        phase=summary.phase_of(output, last, is_finished=result is not None),
        step=last.last_step,
        total_steps=last.total_steps,
        gpu_hours=round(last.run_gpu_hours, 4),
    )
    newest, measure = (None, None) if run.spec.train.distillation else _newest_loss(output, last)
    if (held_out := last.best_held_out or (result and result.held_out) or newest) is None:
        return _FoundRun(listed, settings)
    listed = listed.but(held_out_loss=held_out.loss, held_out=str(held_out))
    # A loss that does not record its measure compares with no other.
    return _FoundRun(listed, settings, (held_out.clips, measure or name))


def _newest_loss(output: Store, last: Attempt) -> tuple[Evaluation | None, Measure | None]:
    """Where the attempt does not have the loss, only its own line of metrics.jsonl is parsed."""
    if last.held_out:
        return last.held_out, last.held_out_measure

    def its_line(content: bytes) -> bytes:
        start = content.rfind(b"\n", 0, max(content.rfind(b'"heldOut":'), 0)) + 1
        return content[start:].partition(b"\n")[0]

    steps = history.load_metrics(output, its_line)
    return (steps[0].held_out, steps[0].held_out_measure) if steps else (None, None)


def _side_by_side(runs: Sequence[_FoundRun], sweeps: Sequence[ListedSweep]) -> Iterator[ListedRun]:
    """Adds to each run what depends on the others: its differences, its measure's number, and its sweep."""
    settings = differing_choices([run.settings for run in runs])
    measures: Mapping[Hashable, None] = dict.fromkeys(run.measure for run in runs if run.measure)
    numbers = {measure: number for number, measure in enumerate(measures, 1)}
    trials = {sweep.run_name(trial.name): (sweep.name, trial) for sweep in sweeps for trial in sweep.trials}
    for place, run in enumerate(runs):
        listed = run.listed.but(
            settings={path: values[place] for path, values in settings.items()},
            held_out_measure=numbers.get(run.measure),
        )
        yield _as_a_trial(listed, *trials[listed.name]) if listed.name in trials else listed


def _as_a_trial(run: ListedRun, sweep: str, trial: TrialRecord) -> ListedRun:
    """A trial has the hours that its sweep counts. The loss from before it failed would look healthy."""
    run = run.but(sweep=sweep, trial_state=trial.state, gpu_hours=max(run.gpu_hours, trial.gpu_hours))
    has_failed = trial.state is TrialState.FAILED
    return run.but(held_out=None, held_out_loss=None, held_out_measure=None) if has_failed else run
