"""What the operator knows of a run at one moment. All of it is read live; none is remembered."""

from dataclasses import dataclass
from datetime import datetime

from vft.spec import Spec
from vft.stages import Outcome, Progress, Stage
from vft.status import Status


@dataclass(frozen=True, kw_only=True)
class ObservedPod:
    name: str
    job_uid: str = ""
    index: int = 0
    image: str = ""
    """With the digest that its node pulled, if the node has said."""
    node: str | None = None
    placed_at: datetime | None = None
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


@dataclass(frozen=True, kw_only=True)
class ObservedJob:
    name: str
    stage: Stage
    created: datetime
    size: int = 1
    queued: bool = False
    """Whether Kueue manages it."""
    suspended: bool = False
    complete: bool = False
    failure: str | None = None
    """The Job controller's reason, which outlives the pods."""
    started: datetime | None = None
    """When it was last allowed to create pods."""
    blocked: str | None = None
    """Why Kueue has not admitted it, or why its pods are refused."""
    pods: tuple[ObservedPod, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Observed:
    name: str
    generation: int
    retry: str | None = None
    spec: Spec
    spec_problem: str | None = None
    """Why the spec that was written is not valid. `spec` then only stands in for it."""
    output_problem: str | None = None
    """That another run has its output."""
    status: Status
    jobs: tuple[ObservedJob, ...] = ()
    orphaned_pods: tuple[ObservedPod, ...] = ()
    """Pods whose Job is gone, or belonged to an earlier resource of this name."""
