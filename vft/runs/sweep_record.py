"""`sweep.json`: how the trials of a sweep have fared. Each is a run in a folder beside this file."""

from typing import Annotated, Any

from pydantic import AwareDatetime, Field

from vft.common.errors import UserError
from vft.common.records import Record, Versioned
from vft.protocol import names
from vft.protocol.sweep_status import SweepPhase, TrialState
from vft.runs import paths, record_files
from vft.store import Store

TrialName = Annotated[str, Field(pattern=names.NAME_PATTERN)]


class TrialRecord(Record):
    name: TrialName
    """The name of the trial's resource, and of its folder in the sweep's output."""
    parameters: dict[str, Any]
    """The value of each of the sweep's parameters, by its path."""
    state: TrialState
    step: int = 0
    held_out_loss: float | None = None
    """The loss at `step`. Trials are only ranked against each other at the same step."""
    gpu_hours: float = 0
    note: str | None = None
    """Why the trial failed or was rejected."""


class SweepRecord(Versioned):
    name: str
    phase: SweepPhase
    message: str = ""
    winner: TrialName | None = None
    """The best trial so far. It is final once the sweep has succeeded."""
    trials: list[TrialRecord] = []
    """The trials that have started, in that order."""
    max_trials: int
    gpu_hours: float = 0
    """The hours that all stages of all trials have used."""
    budget_gpu_hours: float | None = None
    started_at: AwareDatetime
    updated_at: AwareDatetime
    finished_at: AwareDatetime | None = None

    @property
    def winning_trial(self) -> TrialRecord | None:
        return next((trial for trial in self.trials if trial.name == self.winner), None)

    def to_json(self) -> bytes:
        """Unlike other records, it writes its nulls, so that `winner` and `heldOutLoss` are always there."""
        return self.model_dump_json(indent=2).encode() + b"\n"


def find_sweep(output: Store) -> SweepRecord | None:
    return record_files.find(output, paths.SWEEP, SweepRecord)


def load_sweep(output: Store) -> SweepRecord:
    if sweep := find_sweep(output):
        return sweep
    raise UserError(f"{output.url()} holds no sweep: it has no {paths.SWEEP}")
