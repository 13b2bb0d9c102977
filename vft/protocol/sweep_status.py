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
    """Whether the trial runs, waits or has ended."""
    step: int = 0
    """The step at which the trial last paused or ended."""
    held_out_loss: float | None = None
    """The loss at `step`. Losses at different rungs are never ranked against each other."""
    rung: int = 0
    """The rung up to which the trial may run, counted from 0."""
    rung_losses: tuple[float, ...] = ()
    """The held-out loss at each rung that the trial has reached."""
    steps_done: int = 0
    """The steps that the trial has taken so far."""
    total_steps: int | None = None
    """The steps of the trial's whole run, once they are known."""
    gpu_hours: float = 0
    """The hours that all of the trial's stages have used."""
    encoding_gpu_hours: float = 0
    """The part of gpuHours that filled the cache, and so says nothing of what further steps cost."""
    earlier_gpu_hours: float = 0
    """The part of gpuHours that the trial spent before its sweep was deleted and applied again."""
    stop: Literal["save", "measure"] | None = None
    """Set if the trial was told to stop before its rung: with a checkpoint, or with a held-out loss too."""
    retries: int = 0
    """How often the trial was started again after it had failed."""
    was_seen: bool = False
    """Whether the trial's resource has been seen, so that its absence means that it was deleted."""
    note: str | None = None
    """Why the trial failed or was rejected."""

    @property
    def is_out(self) -> bool:
        return self.state in {TrialState.REJECTED, TrialState.FAILED, TrialState.DELETED}


class Recording(Record):
    jobs: int = 0
    """Counts the Jobs. The last one is named <name>-record-<jobs>."""
    writing: str | None = None
    """A digest of what that Job writes, while it should be running."""
    written: str | None = None
    """A digest of what the last Job that succeeded wrote."""
    leader: str | None = None
    """The leader that the last Job was told of. A new one is written at once."""
    ended_at: AwareDatetime | None = None
    """When the last Job ended. The next one waits a minute, unless its news are urgent."""
    problem: str | None = None
    """Why the last Job failed."""
    is_refused: bool = False
    """Whether that problem lasts until the sweep is edited or retried."""


class SweepStatus(Record):
    phase: SweepPhase = SweepPhase.PENDING
    """Where the sweep is."""
    message: str = ""
    """What it is doing, or why not, in one sentence."""
    conditions: tuple[Condition, ...] = ()
    """Succeeded, Failed and Suspended. Ready unless the sweep has failed, and Stalled if it has."""
    observed_generation: int = 0
    """The generation of the spec that this status describes."""
    observed_retry: str | None = None
    """The last value of the retry annotation that was acted on."""
    definition: str | None = None
    """A digest of the parts of the spec that must stay as they are for the trials to compare."""
    progress: str | None = None
    """How many trials have started, and how many the spec asks for."""
    gpu_hours: float = 0
    """The hours that all stages of all trials have used."""
    leader: str | None = None
    """The best trial so far, which is the winner once the sweep has succeeded."""
    held_out: str | None = None
    """The leader's held-out loss and its step, as text."""
    measure: str | None = None
    """A digest of what the first held-out loss was measured on. A trial with another one loses."""
    is_encoded: bool = False
    """Whether a trial has filled the cache. Until then, only one runs."""
    trials: tuple[Trial, ...] = ()
    """The trials that have started, in that order."""
    started_at: AwareDatetime | None = None
    """When the sweep started."""
    finished_at: AwareDatetime | None = None
    """When the sweep succeeded or failed."""
    is_unannounced: bool = False
    """Whether the webhook has yet to be told that the sweep has ended."""
    storage: StoreAddress | None = None
    """Where the store is, if the pool has defaults for that."""
    recording: Recording = Recording()
    """The Jobs that write sweep.json."""
