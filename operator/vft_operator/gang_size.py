"""`compute.minNodes`: a gang that cannot get all its nodes trains on fewer.

A gang's size is chosen only when it starts. Nothing can promise a larger gang its nodes while the smaller one
still holds some of them, so a gang that trains is never stopped in order to grow.

Kueue chooses the size by its partial admission. Elsewhere the operator sees how many pods find a node.
"""

from datetime import datetime, timedelta

from vft.protocol.stages import Stage
from vft.protocol.status import Status
from vft.spec import Spec
from vft_operator.observed import ObservedJob

_TIMEOUTS_BETWEEN_TRIES = 12
"""Asking for all nodes in vain costs one placement timeout, so a restart does so only this rarely."""


def smaller_sizes(spec: Spec, status: Status) -> tuple[int, ...]:
    """The sizes below `compute.nodes` that the run's trainer can take by itself."""
    plan, compute = status.plan, spec.compute
    if not (plan and plan.trains_on_any_size and compute.min_nodes):
        return ()
    return tuple(sorted(size for size in plan.smaller_gangs if compute.min_nodes <= size < compute.nodes))


def least_size(spec: Spec, status: Status) -> int | None:
    """The fewest nodes that the next gang would take, if that is less than it asks for."""
    sizes = [size for size in smaller_sizes(spec, status) if size < (status.nodes or spec.compute.nodes)]
    return min(sizes) if sizes and status.stage is Stage.TRAIN else None


def with_observed_size(status: Status, spec: Spec, job: ObservedJob) -> Status:
    if job.stage is not Stage.TRAIN or not spec.compute.min_nodes:
        return status
    return status.but(nodes=job.size if job.size < spec.compute.nodes else None)


def untold_size(job: ObservedJob) -> int | None:
    """The size at which Kueue has admitted a gang, if some of its pods have yet to be told."""
    return job.size if not job.suspended and any(pod.is_gated for pod in job.pods) else None


def shrunk(status: Status, spec: Spec, job: ObservedJob, timeout: int, now: datetime) -> Status | None:
    """For a gang of which only some pods have found a node: the largest size that those nodes allow."""
    sizes = [size for size in smaller_sizes(spec, status) if size <= job.placed]
    if not sizes:
        return None
    return status.but(nodes=max(sizes), grow_after=now + timedelta(seconds=_TIMEOUTS_BETWEEN_TRIES * timeout))


def has_lost_its_nodes(status: Status, spec: Spec, job: ObservedJob, timeout: int, now: datetime) -> bool:
    """Whether a shrunk gang waits with no node at all, so that it may as well wait for all of them."""
    is_shrunk = job.stage is Stage.TRAIN and bool(status.nodes and smaller_sizes(spec, status))
    return is_shrunk and not (job.queued or job.placed) and now > job.created + timedelta(seconds=timeout)


def for_a_new_attempt(status: Status, spec: Spec, now: datetime) -> Status:
    """A restart asks for all nodes again, unless that has just been tried. A scan always plans for all."""
    may_grow = smaller_sizes(spec, status) and not (status.grow_after and now < status.grow_after)
    return status.but(nodes=None, grow_after=None) if may_grow or status.stage is not Stage.TRAIN else status
