"""`sweep.json`: how the trials of a sweep have fared. Each is a run in a folder beside this file."""

from datetime import datetime
from typing import Any

from pydantic import AwareDatetime

from vft.common.errors import UserError
from vft.common.records import Versioned
from vft.protocol.sweep_policy import REDEFINED, is_redefined
from vft.protocol.sweep_status import SweepPhase, SweepStatus, Trial, TrialName
from vft.protocol.sweep_trials import Sweep
from vft.runs import paths, record_files
from vft.store import Store


class TrialRecord(Trial):
    parameters: dict[str, Any]
    """The value of each of the sweep's parameters, by its path."""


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
    definition: str | None = None
    measure: str | None = None
    """With the definition, it lets `vft run` continue the sweep. `SweepStatus` describes both."""

    @classmethod
    def of(cls, sweep: Sweep, status: SweepStatus, now: datetime) -> "SweepRecord":
        return cls(
            name=sweep.name,
            phase=status.phase,
            message=status.message,
            winner=status.leader,
            trials=[
                TrialRecord(**dict(trial), parameters=planned.parameters)
                for trial, planned in zip(status.trials, sweep.trials, strict=False)
            ],
            max_trials=len(sweep.trials),
            gpu_hours=status.gpu_hours,
            budget_gpu_hours=sweep.spec.budget_gpu_hours,
            started_at=status.started_at or now,
            updated_at=now,
            finished_at=status.finished_at,
            definition=status.definition,
            measure=status.measure,
        )

    def status(self) -> SweepStatus:
        """The memory with which the sweep goes on."""
        return SweepStatus(
            phase=self.phase,
            definition=self.definition,
            measure=self.measure,
            is_encoded=any(trial.steps_done for trial in self.trials),
            trials=tuple(Trial.model_validate(trial.to_dict()) for trial in self.trials),
            started_at=self.started_at,
            finished_at=self.finished_at,
        )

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


def refuse_a_sweep(output: Store) -> None:
    """Raises if the output is a sweep's, where only one of its trials can be meant."""
    if not output.present([paths.RUN]) and (sweep := find_sweep(output)):
        trial = sweep.winner or next((trial.name for trial in sweep.trials), None)
        example = f", such as {output.url(trial)}" if trial else ""
        raise UserError(f"{output.url()} holds a sweep; name one of its trials{example}")


def find_own_record(output: Store, sweep: Sweep) -> SweepRecord | None:
    """The sweep's last record, if it has one. Raises if the output is a run's, or another sweep's."""
    advice = "choose another template.storage.output"
    if output.present([paths.RUN]):
        raise UserError(f"{output.url()} holds a run, and a sweep needs an output of its own; {advice}")
    record = find_sweep(output)
    if record and record.name != sweep.name:
        raise UserError(f"{output.url()} holds the sweep {record.name}; {advice}")
    if record and is_redefined(sweep, record.status()):
        raise UserError(f"{output.url()}: {REDEFINED}")
    return record


def write_record(output: Store, sweep: Sweep, status: SweepStatus, now: datetime) -> None:
    """Writes sweep.json, over nothing but the same sweep's."""
    content = SweepRecord.of(sweep, status, now).to_json()
    if find_own_record(output, sweep):
        output.write(paths.SWEEP, content)
    elif not output.create(paths.SWEEP, content):
        write_record(output, sweep, status, now)  # Another has just written it, and may be a stranger.
