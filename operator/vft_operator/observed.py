"""What the operator knows of a run at one moment. All of it is read live; none is remembered."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from vft.protocol.stage_table import STAGES
from vft.protocol.stages import Outcome, Progress, Stage
from vft.protocol.status import Status
from vft.spec import Spec
from vft.spec.model import Compute
from vft_operator.exclusions import Exclusions


@dataclass(frozen=True, kw_only=True)
class ObservedPod:
    name: str
    job_uid: str = ""
    stage: Stage | None = None
    compute: Compute | None = None
    """The settings with which it was made. The spec may have been edited since."""
    index: int = 0
    image: str = ""
    """With the digest that its node pulled, if the node has said."""
    node: str | None = None
    created_at: datetime | None = None
    is_gated: bool = False
    """Whether it waits to be told the size at which its gang was admitted."""
    placed_at: datetime | None = None
    ended_at: datetime | None = None
    """When its trainer's container ended, by the kubelet's word."""
    running: bool = False
    finished: bool = False
    """Whether the whole pod has ended. That is reported after our container's outcome, and a sidecar can
    put it off for good."""
    blocked: str | None = None
    """Why it cannot be scheduled or started."""
    disruption: str | None = None
    """Why the cluster took it away."""
    eviction: str | None = None
    """Why its node evicted it for lack of memory or disk, which may be its own doing."""
    deletion_deadline: datetime | None = None
    """If it is being deleted, the end of its grace period; a pod on a silent node gets none."""
    outcome: Outcome | None = None
    progress: Progress | None = None


@dataclass(frozen=True)
class Eviction:
    at: datetime
    message: str


@dataclass(frozen=True, kw_only=True)
class Admission:
    """What Kueue says of a suspended Job."""

    is_deactivated: bool = False
    has_quota: bool = False
    """Whether it only waits for admission checks."""
    timeout: Eviction | None = None
    """Set if it was evicted because its pods were not ready in time."""


@dataclass(frozen=True, kw_only=True)
class ObservedJob:
    name: str
    stage: Stage
    created: datetime
    size: int = 1
    queued: bool = False
    """Whether Kueue or Volcano admits it as a whole."""
    compute: Compute | None = None
    """The settings with which it was made."""
    admission: Admission = Admission()
    excluded_nodes: tuple[str, ...] | None = None
    """The nodes that the Job was told to stay off, if it takes GPUs."""
    suspended: bool = False
    complete: bool = False
    is_finished: bool = False
    """Whether it is Complete or Failed. Only then does Kueue free its quota."""
    failure: str | None = None
    """The Job controller's reason, which outlives the pods."""
    started: datetime | None = None
    """When it was last allowed to create pods."""
    blocked: str | None = None
    """Why Kueue has not admitted it, or why its pods are refused."""
    pods: tuple[ObservedPod, ...] = ()
    earlier_pods: tuple[ObservedPod, ...] = ()
    """The pods that are still being deleted, from before the queue last admitted the Job."""

    @property
    def placed(self) -> int:
        return sum(bool(pod.placed_at) for pod in self.pods)

    @property
    def has_independent_pods(self) -> bool:
        return STAGES[self.stage].has_independent_pods

    @property
    def is_training(self) -> bool:
        """Whether it is a gang whose pods all run."""
        running = sum(pod.running and not pod.deletion_deadline for pod in self.pods)
        return self.stage is Stage.TRAIN and not self.suspended and running == self.size

    def node_of(self, index: int) -> str | None:
        """An index of an encode Job may have had several pods."""
        pods = sorted((pod for pod in self.pods if pod.index == index), key=lambda pod: bool(pod.disruption))
        return pods[0].node if pods else None


@dataclass(frozen=True, kw_only=True)
class Observed:
    name: str
    namespace: str = ""
    generation: int
    retry: str | None = None
    spec: Spec
    spec_problem: str | None = None
    """Why the spec that was written is not valid. `spec` then only stands in for it."""
    output: str = ""
    """A digest of its output."""
    output_problem: str | None = None
    """Says that another run holds this run's output, if one does."""
    status: Status
    exclusions: Exclusions | None = None
    """None where the operator keeps none."""
    pool_nodes: Mapping[str, bool] = field(default_factory=dict)
    """The pool's nodes, and for each whether Karpenter made it. They are read only when a pod blames one."""
    jobs: tuple[ObservedJob, ...] = ()
    orphaned_pods: tuple[ObservedPod, ...] = ()
    """Pods whose Job is gone, or belonged to an earlier resource of this name."""

    @property
    def pods(self) -> list[ObservedPod]:
        return [*self.orphaned_pods, *(pod for job in self.jobs for pod in (*job.pods, *job.earlier_pods))]
