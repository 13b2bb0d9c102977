"""What a launcher (the operator or `vft run`) and a stage's pods tell each other.

A run keeps its trainer image while the operator is upgraded, so these records only ever gain optional
fields.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, Field, field_serializer

from vft.common.records import Record, Versioned
from vft.spec import Spec


class Stage(StrEnum):
    SCAN = "scan"
    ANALYZE = "analyze"
    CAPTION = "caption"
    ENCODE = "encode"
    SEAL = "seal"
    TRAIN = "train"
    SAMPLE = "sample"
    FINISH = "finish"


class Address(Record):
    host: str
    port: int


class Floors(Record):
    """What a gang must measure before it trains."""

    teraflops: float | None = None
    """The least speed of each GPU's matrix products in bf16."""
    gigabytes_per_second: float | None = None
    """The least bandwidth of an all-reduce across the nodes."""


class StageRequest(Versioned):
    """One attempt at one stage. All its pods get the same request, and differ by their index."""

    stage: Stage
    spec: Spec
    pods: int = 1
    scratch: Path
    model_cache: Path | None = None
    rendezvous: Address | None = None
    """Where the first pod of a training gang listens."""
    progress_port: int | None = None
    signing_key: str | None = None
    """For code that the run's pods leave in the store for each other. It must never be written there."""
    peers: tuple[str, ...] = ()
    """The host of each pod of a gang that may restart in place. They answer at `progress_port`."""
    failures: int = 0
    """Attempts in a row that have failed since `saved_step`."""
    saved_step: int = 0
    floors: Floors = Floors()
    has_other_nodes: bool = True
    """Whether the launcher can place the next attempt on another machine."""

    @field_serializer("spec")
    def _leave_defaults_to_the_scan(self, spec: Spec) -> dict[str, Any]:
        return spec.as_written()


class Needs(Record):
    """The least that one pod must have for this model."""

    memory_bytes: int = 0
    """The least host memory that one pod of the stage needs, in bytes."""
    scratch_bytes: int = 0
    """The least scratch disk that one pod of the stage needs, in bytes."""


class Plan(Record):
    """What the scan found left to do."""

    complete: bool = False
    """Whether the run has nothing left to do."""
    trained: bool = False
    """Whether training is over, so that only samples are left to render."""
    paused_at: int | None = None
    """The step at which the run rests because of pauseAtStep, as the scan or the training pods report it. It
    is absent if the run has not paused."""
    analyze_pods: int = 0
    """The number of pods that must analyze footage. The run is scanned again after them."""
    caption_pods: int = 0
    """The number of pods that must write captions. The run is scanned again after them."""
    caption: Needs = Needs()
    """The memory and disk that each captioning pod needs."""
    encode_pods: int = 0
    """The number of pods that must fill the cache. It is 0 if the cache lacks nothing."""
    encode: Needs = Needs()
    """The memory and disk that each encoding pod needs."""
    train: Needs = Needs()
    """The memory and disk that each training pod needs."""
    sample: Needs | None = None
    """The memory and disk that each sampling pod needs. It is absent if the run has no prompts."""
    sample_pods: int = 1
    """The number of pods that render the samples that are left after training."""
    warning: str | None = None
    """A warning that the model may not fit the GPUs, which holds until the first step. It is absent if the
    model is estimated to fit."""
    store_warning: str | None = None
    """A warning that the store lacks a feature on which the run relies. It is absent if the store lacks
    none."""
    input_warning: str | None = None
    """A warning that the spec or the dataset may not say what was meant. It is absent if the scan has no such
    doubt."""
    is_store_redirected: bool = False
    """Whether the pod's environment may have led the scan to another store than the spec names."""
    unused_changes: str | None = None
    """A warning that the spec or the dataset changed after the last step, too late to reach the weights. It
    is absent if neither did."""
    smaller_gangs: tuple[int, ...] = ()
    """The numbers of nodes, down to compute.minNodes, on which the run fits and keeps all ranks busy."""
    trains_on_any_size: bool = False
    """Whether the training pods can choose their own parallel layout, without another scan, on any number of
    nodes from the least of smallerGangs."""
    stored_gpu_hours: float | None = None
    """The GPU-hours of training that the run's output recorded when it was scanned."""

    @property
    def lasting_warning(self) -> str | None:
        """What holds for the whole run."""
        return ". Also, ".join(filter(None, [self.input_warning, self.store_warning])) or None


class Evaluation(Record):
    """The loss at fixed noise and fixed timesteps."""

    loss: float
    clips: Literal["heldOut", "training"]

    def __str__(self) -> str:
        return f"{self.loss:.4g}" + ("" if self.clips == "heldOut" else " (train)")


class Standing(Record):
    """What a sweep ranks a run by: the loss on held-out clips of the step at which it has paused or ended."""

    step: int
    """The step at which the run has paused or ended, or its best step if it stopped early."""
    loss: float
    """The exact loss on held-out clips at the step by which the run is ranked."""
    measure: str
    """A digest of what the loss was measured on. Two losses can be compared only if their digests are
    equal."""
    is_rejected: bool = False
    """Whether the verdict on the run's samples rejects the step by which the run is ranked."""


class Network(Record):
    """What a gang of several nodes measured when it started."""

    transport: str | None = None
    is_tcp: bool = False
    gigabytes_per_second: float

    def __str__(self) -> str:
        return f"{self.gigabytes_per_second:.3g} GB/s over {self.transport or 'an unknown transport'}"


class RestartInPlace(Record):
    """The last time that a gang's ranks were started anew in their pods."""

    count: int
    """How often that has happened in these pods."""
    cause: str
    saved: int
    """The newest checkpoint's step at that time."""
    is_under_way: bool = True
    """Whether the ranks have yet to take a step."""


class Straggler(Record):
    rank: int
    pod: int
    slowdown: float
    """The rank's time for the same work, divided by that of its peers."""


class Recommendation(Record):
    """The gist of the verdict on a run's samples."""

    step: int | None = None
    strength: float | None = None
    reason: str
    newest: int
    """The newest step that was judged."""


class Progress(Record):
    """How far one pod is: in clips, cache entries, steps or samples, by its stage."""

    done: int
    total: int
    saved: int = 0
    """How much of `done` would survive the pod."""
    loss: float | None = None
    seconds_left: float | None = None
    network: Network | None = None
    held_out: Evaluation | None = None
    to_sample: int | None = None
    """The newest step that has an export and is due for samples."""
    warning: str | None = None
    restart: RestartInPlace | None = None
    straggler: Straggler | None = None
    gpu_time: dict[str, float] | None = None
    """Each use's share of the whole run's. Only the first pod says."""
    recommendation: Recommendation | None = None
    standing: Standing | None = None
    """Only the first pod says, once the run has paused or ended."""

    @property
    def held_out_loss(self) -> float | None:
        return self.held_out.loss if self.held_out else None


class Verdict(StrEnum):
    """How a pod ended. When a gang's pods disagree, the one listed first here is the cause."""

    REFUSED = "Refused"
    STALE = "Stale"
    HARDWARE_FAULT = "Faulted"
    """A node is to blame. An older image says so of any CUDA or NCCL error, and names no culprit."""
    HUNG = "Hung"
    CRASHED = "Crashed"
    INTERRUPTED = "Interrupted"
    PEER_LOST = "Deserted"
    """Another rank went away."""
    COMPLETE = "Complete"

    @property
    def exit_code(self) -> int:
        """The pod's exit code. With 0, its Job would count an interrupted index as done for good."""
        return {Verdict.COMPLETE: 0, Verdict.REFUSED: 2, Verdict.INTERRUPTED: 3}.get(self, 1)


class Culprit(Record):
    """The pod whose node caused a failure."""

    pod: int
    is_certain: bool
    """Whether its GPU's own errors say so. Otherwise a bug or a setting could look the same."""
    may_follow_the_run: bool = False
    """Whether the run may fail like this on any node, so that the failure is no reason to exclude one."""


class Outcome(Record):
    """How a pod ended. It travels as the termination message, so it must stay under 4,096 bytes."""

    verdict: Verdict
    message: str = ""
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    progress: Progress | None = None
    plan: Plan | None = None
    culprit: Culprit | None = None
    is_superseded: bool = False
    """Whether another attempt has taken the output's lease."""


def paused_message(step: int) -> str:
    return f"Paused at step {step}; raise or remove spec.pauseAtStep to continue"


def image_is_too_old(unknown: str) -> Outcome:
    """The outcome of a pod whose image does not know these settings of the spec."""
    return Outcome(
        verdict=Verdict.REFUSED,
        message=f"the run's trainer image is from an earlier release, which does not know {unknown};"
        " undo that change, or set compute.image to a newer trainer image",
    )


def first_cause(outcomes: Iterable[Outcome]) -> Outcome:
    """The outcome that explains the others: ranks crash in turn once one of them has gone."""

    def precedence(outcome: Outcome) -> tuple[int, bool, datetime]:
        # A GPU that reads a broken one's memory may report its own, vaguer error first.
        is_vague = outcome.culprit is not None and outcome.culprit.may_follow_the_run
        return list(Verdict).index(outcome.verdict), is_vague, outcome.at

    return min(outcomes, key=precedence)
