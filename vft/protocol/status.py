"""The resource's status. It is also all the memory that the operator has."""

from enum import StrEnum
from typing import Literal

from pydantic import AwareDatetime

from vft.common.formatting import step_at
from vft.common.records import Record
from vft.protocol.stages import Plan, Recommendation, Stage, Standing
from vft.spec.model import AddressingStyle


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


class GpuSeconds(Record):
    caption: int = 0
    encode: int = 0
    train: int = 0
    sample: int = 0


class HeldOutput(Record):
    digest: str
    """A hash of the output and its endpoint."""
    since: AwareDatetime
    is_unproven: bool = False
    """Whether each scan that passed had the run's own compute.image, or may have gone to another store."""


class StoreAddress(Record):
    endpoint: str | None = None
    region: str | None = None
    addressing_style: AddressingStyle | None = None


class Status(Record):
    phase: Phase = Phase.PENDING
    """Where the run is."""
    message: str = ""
    """What it is doing, or why not, in one sentence."""
    conditions: tuple[Condition, ...] = ()
    """Succeeded, Failed and Suspended. Reconciling until the spec has passed its scan, Ready from then on,
    and Stalled once the run has failed. ChangesUnused if the spec or the data has changed since the last
    step of a run that has succeeded."""
    observed_generation: int = 0
    """The generation of the spec that this status describes."""
    observed_spec: str | None = None
    """A hash of those fields of that spec whose change restarts the run."""
    observed_retry: str | None = None
    """The last value of the retry annotation that was acted on."""

    progress: str | None = None
    """Done and total of the current stage, in clips, cache entries, steps or samples."""
    done: int | None = None
    """The first number of progress."""
    total: int | None = None
    """The second number of progress."""
    step: int | None = None
    """Optimizer steps done."""
    saved_step: int | None = None
    """The step of the newest checkpoint."""
    loss: float | None = None
    """The training loss, averaged over recent steps."""
    held_out_loss: float | None = None
    """The last loss at fixed noise and timesteps."""
    held_out: str | None = None
    """The held-out loss as text, marked (train) if it is measured on training clips."""
    standing: Standing | None = None
    """The exact loss on held-out clips of a run that has paused or ended, by which a sweep ranks it."""
    recommended_step: int | None = None
    """The step to ship, by the scores of the samples so far."""
    recommended_strength: float | None = None
    """The strength at which to use that step."""
    verdict: str | None = None
    """Why that step is recommended, or why none is."""
    time_left: str | None = None
    """Until the current stage ends, at its recent pace."""
    seconds_left: int | None = None
    """timeLeft as a number."""
    network: str | None = None
    """The all-reduce bandwidth and the transport that the gang measured when it started."""
    gigabytes_per_second: float | None = None
    """The bandwidth in network as a number."""
    goodput: str | None = None
    """The share of the gang's GPU time that trained, and where the rest went."""
    training_share: float | None = None
    """The first share in goodput as a number, from 0 to 1."""
    gpu_seconds: GpuSeconds = GpuSeconds()
    """How long the pods of each stage have held GPUs, summed over the GPUs and all attempts."""
    gpu_hours: float | None = None
    """The sum of gpuSeconds, in hours."""
    cost: float | None = None
    """What those GPUs have cost, at the price of the pool."""
    currency: str | None = None
    """The currency of cost."""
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
    storage: StoreAddress | None = None
    """Where the store is, if the pool has defaults for that."""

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
    """From this time, a gang that is too small asks for all its nodes again when it restarts."""
    failed_placements: int = 0
    """Times in a row that the gang let go of its nodes, because it got only some."""
    queue_timeout_at: AwareDatetime | None = None
    """When the queue last took the GPUs back from pods that did not start. Each time counts as a failure."""
    held_output: HeldOutput | None = None
    """Set from the first scan that passed until the run ends. No other run can take the output meanwhile."""
    counted_until: AwareDatetime | None = None
    """The time up to which gpuSeconds has been counted."""
    is_unannounced: bool = False
    """Whether the webhook has yet to be told that the run has ended."""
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

    def judged(self, recommendation: Recommendation | None) -> "Status":
        """With the verdict on the samples, or without any."""
        if recommendation is None:
            return self.but(recommended_step=None, recommended_strength=None, verdict=None)
        return self.but(
            recommended_step=recommendation.step,
            recommended_strength=recommendation.strength,
            verdict=recommendation.reason,
        )

    @property
    def advice(self) -> str | None:
        """The verdict in a few words, for the message of a run that has succeeded."""
        if self.recommended_step is None:
            return "no step is recommended" if self.verdict else None
        return f"step {step_at(self.recommended_step, self.recommended_strength)} is recommended"
