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
    """The name of the condition, such as Succeeded or Ready."""
    status: Literal["True", "False"]
    """Whether the condition holds."""
    reason: str
    """The phase that the resource was in when this status was written."""
    message: str = ""
    """An explanation of the condition. It may be empty."""
    last_transition_time: AwareDatetime
    """When the condition last changed between True and False."""
    observed_generation: int
    """The generation of the spec that the condition describes."""


class Previews(Record):
    due: int | None = None
    """The newest training step that is ready for samples. It is absent until there is one."""
    taken: int | None = None
    """The training step that was ready for samples when the last preview Job started. It is absent before the
    first Job."""
    jobs: int = 0
    """The number of preview Jobs so far. The last one is named <name>-preview-<jobs>."""
    active: bool = False
    """Whether the last preview Job should be running."""
    note: str | None = None
    """What the preview Jobs are doing, or why they wait. It is absent if there is nothing to say."""


class GpuSeconds(Record):
    caption: int = 0
    """The GPU-seconds that the run has used to write captions."""
    encode: int = 0
    """The GPU-seconds that the run has used to fill the cache."""
    train: int = 0
    """The GPU-seconds that the run has used to train."""
    sample: int = 0
    """The GPU-seconds that the run has used to render and score samples."""


class HeldOutput(Record):
    digest: str
    """A hash of the output's location and its store's endpoint."""
    since: AwareDatetime
    """When the run began to hold the output."""
    is_unproven: bool = False
    """Whether the run has yet to prove that it can write to the output. A scan proves nothing if it ran the
    run's own compute.image, or may have gone to another store."""


class StoreAddress(Record):
    endpoint: str | None = None
    """The URL of the S3 store. It is absent for AWS."""
    region: str | None = None
    """The region of the S3 store. It is absent if neither the spec nor the pool names one."""
    addressing_style: AddressingStyle | None = None
    """Whether S3 requests name the bucket in the path or in the host name. It is absent if neither the spec
    nor the pool says."""


class Status(Record):
    phase: Phase = Phase.PENDING
    """The run's state in one word, such as Queued, Training or Failed."""
    message: str = ""
    """One sentence on what the run is doing, or why it waits or has failed."""
    conditions: tuple[Condition, ...] = ()
    """The run's conditions. Succeeded, Failed and Suspended follow the phase. Reconciling holds until the
    spec has passed its scan, Ready from then on, and Stalled once the run has failed. ChangesUnused holds if
    the spec or the data changed after the last step of a run that has succeeded."""
    observed_generation: int = 0
    """The generation of the spec that this status describes."""
    observed_spec: str | None = None
    """A hash of the spec's fields whose change restarts the run, as the operator last saw them."""
    observed_retry: str | None = None
    """The last value of the annotation videofinetune.dev/retry that the operator has seen. It is absent if
    the resource has no such annotation."""

    progress: str | None = None
    """The progress of the current stage as done/total, in clips, cache entries, steps or samples. It is
    absent until a pod reports."""
    done: int | None = None
    """How many clips, cache entries, steps or samples the current stage has done."""
    total: int | None = None
    """How many clips, cache entries, steps or samples the current stage has in all."""
    step: int | None = None
    """The number of optimizer steps that the run has taken. It is absent before the first step."""
    saved_step: int | None = None
    """The step of the run's newest checkpoint. It is absent before the first checkpoint."""
    loss: float | None = None
    """The training loss, as a mean of the last 50 steps. It is absent before the first step."""
    held_out_loss: float | None = None
    """The last held-out (validation) loss, which is measured with fixed noise and timesteps. It is absent
    before the first validation."""
    held_out: str | None = None
    """The last held-out loss as text. It is marked (train) if it was measured on training clips, because none
    are held out."""
    standing: Standing | None = None
    """The result by which a sweep ranks the run. It is absent until the run has paused or ended with a loss
    on held-out clips."""
    recommended_step: int | None = None
    """The step to ship, by the scores of the samples so far. It is absent if no step is recommended."""
    recommended_strength: float | None = None
    """The LoRA strength at which to use the recommended step. It is absent if no step is recommended."""
    verdict: str | None = None
    """Why recommendedStep is recommended, or why no step is. It is absent until samples have been scored."""
    time_left: str | None = None
    """The time until the current stage ends at its recent pace, as text. It is absent while the pace is
    unknown."""
    seconds_left: int | None = None
    """The time until the current stage ends at its recent pace, in seconds. It is absent while the pace is
    unknown."""
    network: str | None = None
    """The all-reduce bandwidth and the transport that the training pods measured when they started, as text.
    It is absent for a run on one node."""
    gigabytes_per_second: float | None = None
    """The all-reduce bandwidth that the training pods measured when they started, in GB/s. It is absent for a
    run on one node."""
    goodput: str | None = None
    """The share of the training pods' GPU time that went into steps that were kept, and where the rest went,
    as text."""
    training_share: float | None = None
    """The share of the training pods' GPU time that went into steps that were kept, from 0 to 1."""
    gpu_seconds: GpuSeconds = GpuSeconds()
    """How long the pods of each stage have held GPUs, in seconds, summed over all GPUs and attempts."""
    gpu_hours: float | None = None
    """The GPU-hours that all stages and attempts of the run have used. It is absent until a pod has held a
    GPU."""
    cost: float | None = None
    """What the run's GPU-hours have cost, at its pool's price. It is absent if the pool has no price."""
    currency: str | None = None
    """The currency of the run's cost. It is absent if the pool has no price."""
    straggler: str | None = None
    """Names a rank that is steadily slower than its peers, and its node. It is absent if there is no such
    rank."""
    nodes: int | None = None
    """The number of nodes on which the run trains. It is present only while that is less than
    compute.nodes."""
    warning: str | None = None
    """A problem that does not stop the run, but should be looked at. It is absent if there is none."""
    started_at: AwareDatetime | None = None
    """When the run started or was last retried. deadlineSeconds counts from this time."""
    finished_at: AwareDatetime | None = None
    """When the run succeeded or failed. ttlSecondsAfterFinished counts from this time. It is absent until the
    run has ended."""
    export: str | None = None
    """The location of the run's final weights. It is absent until the run has succeeded."""
    storage: StoreAddress | None = None
    """The address of the run's store, for commands that read its files. It is absent unless the pool has
    storage defaults."""

    stage: Stage | None = None
    """The stage that the run should be in. It is absent while the run is suspended, and after it has
    ended."""
    attempt: int = 0
    """The number of the run's current Job, which is named <name>-<stage>-<attempt>."""
    failures: int = 0
    """The number of attempts in a row that have failed without saving anything new."""
    rescans: int = 0
    """How many times in a row the run has gone back to its scan without saving a new checkpoint."""
    last_failure: str | None = None
    """Why the current stage was last restarted. It is absent if the stage has not been restarted."""
    restarts_in_place: int = 0
    """How many times the ranks of the last training attempt were restarted within their pods."""
    suspect_nodes: tuple[str, ...] = ()
    """The nodes that were blamed for a failure of this run. Later attempts prefer other nodes."""
    avoided_nodes: tuple[str, ...] = ()
    """The suspect nodes that this run's GPU pods must stay off, unless the pods find no other nodes in
    time."""
    excluded_nodes: tuple[str, ...] = ()
    """The nodes that no run may use at present, because they were found to be bad."""
    gang_sizes: tuple[int, ...] = ()
    """The numbers of nodes below compute.nodes on which the run can train."""
    grow_after: AwareDatetime | None = None
    """The time after which a run on too few nodes asks for all its nodes again when it restarts. It is absent
    unless the run has shrunk."""
    failed_placements: int = 0
    """How many times in a row the training pods gave up their nodes, because only some of the pods got
    one."""
    queue_timeout_at: AwareDatetime | None = None
    """When the queue last took the GPUs back from pods that did not start, which counts as a failure. It is
    absent if that has not happened."""
    held_output: HeldOutput | None = None
    """The run's hold on its output, which keeps other runs from taking it. It is present from the first scan
    that passes until the run ends."""
    counted_until: AwareDatetime | None = None
    """The time up to which gpuSeconds has been counted. It is absent until a pod has held a GPU."""
    is_unannounced: bool = False
    """Whether the webhook has yet to be told that the run has ended."""
    not_before: AwareDatetime | None = None
    """The time before which the next attempt does not start. It is absent unless the run has backed off after
    a failure."""
    trainer_image: str | None = None
    """The trainer image of the run's first complete scan, with its digest. The run keeps this image when the
    operator is upgraded."""
    pool: str | None = None
    """The name of the pool in which the run was last placed."""
    plan: Plan | None = None
    """The work that the run's last scan found left to do. It is absent until the spec has passed a scan."""
    previews: Previews = Previews()
    """The state of the preview Jobs, which render validation samples while the run trains."""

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
    def has_failed_before_it_began(self) -> bool:
        """Whether the run has failed, and no scan has ever accepted it."""
        return self.phase is Phase.FAILED and not (
            self.plan or self.trainer_image or self.step or self.saved_step
        )

    @property
    def advice(self) -> str | None:
        """The verdict in a few words, for the message of a run that has succeeded."""
        if self.recommended_step is None:
            return "no step is recommended" if self.verdict else None
        return f"step {step_at(self.recommended_step, self.recommended_strength)} is recommended"
