"""`compute.minNodes`: a gang that cannot get its nodes trains on fewer, and grows back.

The operator cannot see what is free. So it learns of room from a spare Job, whose pods only hold nodes.
"""

from datetime import datetime, timedelta

from vft import names
from vft.spec import Spec
from vft.stages import Stage
from vft.status import Status
from vft_operator.config import Pool
from vft_operator.job_outcome import partly_scheduled
from vft_operator.observed import Observed, ObservedJob

PAUSE_BETWEEN_SPARES = timedelta(minutes=30)
"""After a spare Job has held some of its nodes in vain."""


def smaller_size(job: ObservedJob, status: Status, pool: Pool, now: datetime) -> int | None:
    """For a gang that has waited too long: as many nodes as it got, or with none the next size down."""
    placed = sum(bool(pod.placed_at) for pod in job.pods)
    limit = (job.started or job.created) + timedelta(seconds=pool.placement_timeout_seconds)
    if job.stage is not Stage.TRAIN or placed >= job.size or now <= limit or (job.suspended and job.pods):
        return None
    return max((size for size in status.gang_sizes if size <= (placed or job.size - 1)), default=None)


def larger_size(spec: Spec, status: Status) -> int:
    return min(size for size in (*status.gang_sizes, spec.compute.nodes) if size > (status.nodes or 0))


def wants_spare(status: Status, gang: ObservedJob | None, now: datetime) -> bool:
    is_pausing = status.grow_after is not None and now < status.grow_after
    return bool(status.nodes and gang and gang.is_training and not is_pausing)


def current_spare(
    observed: Observed, status: Status, gang: ObservedJob | None, now: datetime
) -> ObservedJob | None:
    name = wants_spare(status, gang, now) and names.spare_name(observed.name, status.attempt)
    return next((job for job in observed.jobs if job.name == name), None)


def has_given_up(spare: ObservedJob, pool: Pool, now: datetime) -> bool:
    return bool(spare.failure or partly_scheduled(spare, pool.placement_timeout_seconds, now))
