"""The resource's status. It is also all the memory that the operator has."""

from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime

from vft.records import Record
from vft.stages import Plan, Stage


class Phase(StrEnum):
    PENDING = "Pending"
    SCANNING = "Scanning"
    ANALYZING = "Analyzing"
    CAPTIONING = "Captioning"
    ENCODING = "Encoding"
    QUEUED = "Queued"
    TRAINING = "Training"
    SAMPLING = "Sampling"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


ENDED = frozenset({Phase.SUCCEEDED, Phase.FAILED})
CHANGES_UNUSED = "ChangesUnused"


class Condition(Record):
    type: str
    status: Literal["True", "False"]
    reason: str
    message: str = ""
    last_transition_time: AwareDatetime
    observed_generation: int


class Previews(Record):
    due: int | None = None
    """The newest step that training has offered."""
    taken: int | None = None
    """The step that was due when the last Job started."""
    jobs: int = 0
    """Counts the Jobs. The last one is named <name>-preview-<jobs>."""
    active: bool = False
    """Whether that Job should be running."""
    note: str | None = None
    """What they are doing, or why not."""


class Status(Record):
    phase: Phase = Phase.PENDING
    """Where the run is."""
    message: str = ""
    """What it is doing, or why not, in one sentence."""
    conditions: tuple[Condition, ...] = ()
    """Succeeded, Failed and Suspended; and ChangesUnused, if the spec or the data has changed since the
    last step of a run that has succeeded."""
    observed_generation: int = 0
    """The generation of the spec that this status describes."""
    observed_spec: str | None = None
    """A hash of those fields of that spec whose change restarts the run."""
    observed_retry: str | None = None
    """The last value of the retry annotation that was acted on."""

    progress: str | None = None
    """Done and total of the current stage, in clips, cache entries, steps or samples."""
    step: int | None = None
    """Optimizer steps done."""
    saved_step: int | None = None
    """The step of the newest checkpoint."""
    loss: float | None = None
    """The training loss, averaged over recent steps."""
    held_out_loss: float | None = None
    """The last loss at fixed noise and timesteps."""
    held_out: str | None = None
    """The same, marked (train) if it is measured on training clips."""
    time_left: str | None = None
    """Until the current stage ends, at its recent pace."""
    network: str | None = None
    """The all-reduce bandwidth and the transport that the gang measured when it started."""
    goodput: str | None = None
    """The share of the gang's GPU time that trained, and where the rest went."""
    straggler: str | None = None
    """A rank that is steadily slower than its peers, and its node."""
    nodes: int | None = None
    """The gang's size, while that is less than compute.nodes."""
    warning: str | None = None
    """Something that does not stop the run, but should be looked at."""
    started_at: AwareDatetime | None = None
    """When the run started or was last retried. The deadline counts from here."""
    finished_at: AwareDatetime | None = None
    """When it succeeded or failed. The time to live counts from here."""
    export: str | None = None
    """Where the final weights are."""

    stage: Stage | None = None
    """The stage that should be running."""
    attempt: int = 0
    """Counts the run's Jobs. The current one is named <name>-<stage>-<attempt>."""
    failures: int = 0
    """Attempts in a row that failed without saving anything new."""
    rescans: int = 0
    """Times in a row that the run went back to its scan without saving a new checkpoint."""
    last_failure: str | None = None
    """Why the current stage was last restarted."""
    restarts_in_place: int = 0
    """Times that the last gang's ranks were started anew in their pods."""
    suspect_nodes: tuple[str, ...] = ()
    """Nodes that were blamed for a failure of this run. Later attempts prefer others."""
    avoided_nodes: tuple[str, ...] = ()
    """Suspect nodes that this run's GPU pods must stay off, unless they find no others in time."""
    excluded_nodes: tuple[str, ...] = ()
    """Nodes that no run may use at present."""
    gang_sizes: tuple[int, ...] = ()
    """The numbers of nodes below compute.nodes on which the run can train."""
    grow_after: AwareDatetime | None = None
    """When a gang that is too small next asks for more nodes."""
    not_before: AwareDatetime | None = None
    """The end of the back-off before the next attempt."""
    trainer_image: str | None = None
    """The image of the first complete scan, with its digest. The run keeps it through operator upgrades."""
    pool: str | None = None
    """The pool in which the spec was last placed."""
    plan: Plan | None = None
    """What the scan found left to do."""
    previews: Previews = Previews()
    """The Jobs that render validation samples beside the training gang."""
