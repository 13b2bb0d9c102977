"""The status of a sweep. It is all the memory that the operator or `vft run` has of it."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from vft.common.records import Record
from vft.protocol import names
from vft.protocol.status import Condition, StoreAddress

TrialName = Annotated[str, Field(pattern=names.NAME_PATTERN)]


class SweepPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


SWEEP_ENDED = frozenset({SweepPhase.SUCCEEDED, SweepPhase.FAILED})


class TrialState(StrEnum):
    RUNNING = "Running"
    PAUSED = "Paused"
    """It has no GPUs. At a rung, it goes on if it turns out to be among the best."""
    FINISHED = "Finished"
    REJECTED = "Rejected"
    """It finished, but its verdict rejects the result, so it cannot win."""
    FAILED = "Failed"
    DELETED = "Deleted"
    """Its resource was deleted before it had finished."""


class Trial(Record):
    name: TrialName
    """The name of the trial's resource, and of its folder in the sweep's output."""
    state: TrialState
    """Whether the trial is running, is paused, has finished, or is out of the sweep. A Rejected trial has
    finished, but the verdict on its samples keeps it from winning."""
    step: int = 0
    """The step at which the trial last paused or ended."""
    held_out_loss: float | None = None
    """The trial's held-out loss at the step where it last paused or ended. It is absent until then. Losses at
    different rungs are never ranked against each other."""
    rung: int = 0
    """The rung up to which the trial may run, counted from 0. A rung is a step at which trials pause to be
    ranked."""
    rung_losses: tuple[float, ...] = ()
    """The trial's held-out loss at each rung that it has reached."""
    steps_done: int = 0
    """The number of steps that the trial has taken so far."""
    total_steps: int | None = None
    """The number of steps in the trial's whole run. It is absent until the trial trains."""
    gpu_hours: float = 0
    """The GPU-hours that all of the trial's stages have used."""
    encoding_gpu_hours: float = 0
    """The part of the trial's GPU-hours that wrote captions and filled the cache. It says nothing of what
    further steps cost."""
    earlier_gpu_hours: float = 0
    """The part of gpuHours that the trial spent before its sweep was deleted and applied again."""
    stop: Literal["save", "measure"] | None = None
    """How the trial was told to stop before its rung: with a checkpoint (save), or with a held-out loss too
    (measure). It is absent if the trial was not told to stop."""
    retries: int = 0
    """How many times the trial was started again after it had failed."""
    was_seen: bool = False
    """Whether the operator has seen the trial's resource. If it has, a missing resource means that the trial
    was deleted."""
    note: str | None = None
    """Why the trial failed or was rejected. It is absent for any other trial."""

    @property
    def is_out(self) -> bool:
        return self.state in {TrialState.REJECTED, TrialState.FAILED, TrialState.DELETED}


class Recording(Record):
    jobs: int = 0
    """The number of Jobs that have been started to write sweep.json. The last one is named
    <name>-record-<jobs>."""
    writing: str | None = None
    """A digest of what the current Job writes to sweep.json. It is absent while no Job should be running."""
    written: str | None = None
    """A digest of what the last successful Job wrote to sweep.json. It is absent until a Job has
    succeeded."""
    leader: str | None = None
    """The leading trial that the last Job was told of. A new leader is written to sweep.json at once."""
    ended_at: AwareDatetime | None = None
    """When the last Job that writes sweep.json ended. The next Job waits for a minute, unless its news is
    urgent."""
    problem: str | None = None
    """Why the last Job failed to write sweep.json. It is absent if the Job succeeded."""
    is_refused: bool = False
    """Whether the failure to write sweep.json lasts until the sweep is edited or retried."""


class SweepStatus(Record):
    phase: SweepPhase = SweepPhase.PENDING
    """The sweep's state in one word, such as Running or Succeeded."""
    message: str = ""
    """One sentence on what the sweep is doing, or why it waits or has ended."""
    conditions: tuple[Condition, ...] = ()
    """The sweep's conditions. Succeeded, Failed and Suspended follow the phase. Ready holds unless the sweep
    has failed, and Stalled holds if it has."""
    observed_generation: int = 0
    """The generation of the spec that this status describes."""
    observed_retry: str | None = None
    """The last value of the annotation videofinetune.dev/retry that the operator has seen. It is absent if
    the resource has no such annotation."""
    definition: str | None = None
    """A digest of the parts of the spec that must not change if the trials are to be compared."""
    progress: str | None = None
    """The number of trials that have started and the number that the spec asks for, as started/total."""
    gpu_hours: float = 0
    """The GPU-hours that all stages of all trials have used."""
    leader: str | None = None
    """The name of the best trial so far, which is the winner once the sweep has succeeded. It is absent until
    a trial has a held-out loss."""
    held_out: str | None = None
    """The leading trial's held-out loss and its step, as text. It is absent until there is a leader."""
    measure: str | None = None
    """A digest of what the sweep's first held-out loss was measured on. A trial whose loss has another digest
    fails."""
    is_encoded: bool = False
    """Whether a trial has filled the cache. Until then, only one trial runs."""
    trials: tuple[Trial, ...] = ()
    """The trials that have started, in the order in which they started."""
    started_at: AwareDatetime | None = None
    """When the sweep started."""
    finished_at: AwareDatetime | None = None
    """When the sweep succeeded or failed. It is absent until the sweep has ended."""
    is_unannounced: bool = False
    """Whether the webhook has yet to be told that the sweep has ended."""
    storage: StoreAddress | None = None
    """The address of the sweep's store, for commands that read its files. It is absent unless the pool has
    storage defaults."""
    recording: Recording = Recording()
    """The state of the Jobs that write sweep.json to the sweep's output."""
