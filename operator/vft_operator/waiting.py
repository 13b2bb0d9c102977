"""What becomes of a Job that waits for a queue, or of a gang that waits for some of its nodes.

A Job that waits in a queue is replaced only at its user's wish. A new one would lose its place there, and
undo an administrator's deactivation.
"""

import math
import random
from collections.abc import Iterable
from datetime import datetime, timedelta

from vft.common.formatting import duration
from vft.protocol.stages import Stage
from vft.protocol.status import Status
from vft.spec import Spec
from vft_operator.bad_nodes import has_outdated_affinity
from vft_operator.cleanup import DEAD_NODE_WAIT, is_abandoned
from vft_operator.observed import ObservedJob

_PAUSE_GROWTH = 4
_LONGEST_PAUSE_IN_TIMEOUTS = 12


def partly_placed(job: ObservedJob, timeout: int, grace: int, now: datetime) -> str | None:
    """Describes a gang that has held only some of its nodes for too long.

    Without a queue, two gangs can each hold what the other waits for. A queue may admit a gang that does not
    fit, since its quota knows nothing of dead or excluded nodes.
    """
    placed = [pod.placed_at for pod in job.pods if pod.placed_at]
    if job.stage is not Stage.TRAIN or job.suspended or len(placed) in {0, job.size}:
        return None
    since = max([min(placed), *(pod.created_at for pod in job.pods if pod.created_at)])
    if job.queued and len(job.pods) < job.size:  # After a preemption, a pod waits for its forerunner to save.
        since += timedelta(seconds=grace) + DEAD_NODE_WAIT
    if now <= since + timedelta(seconds=timeout):
        return None
    why = f" ({job.blocked})" if job.blocked else ""
    return f"only {len(placed)} of {job.size} pods found a node within {duration(timeout)}{why}"


def pause_after_letting_go(job: ObservedJob, earlier_tries: int, timeout: int) -> timedelta:
    """Rivals pause for different times, so that one of them gets all the nodes.

    The pause grows, so that a gang which cannot fit leaves the GPUs to others nearly all the time.
    """
    share = random.Random(job.pods[0].name).uniform(0.1, 0.5) * _PAUSE_GROWTH ** min(earlier_tries, 4)
    return timedelta(seconds=math.ceil(timeout * min(share, _LONGEST_PAUSE_IN_TIMEOUTS)))


def uncounted_timeout(job: ObservedJob, status: Status) -> str | None:
    """Kueue's reason, if it has newly taken the Job's GPUs back because the pods did not start in time."""
    eviction = job.admission.timeout
    if not (job.suspended and eviction) or eviction.at == status.queue_timeout_at:
        return None
    return f"its pods did not start before the queue's own timeout ({eviction.message})"


def is_relabelled(job: ObservedJob, spec: Spec) -> bool:
    """Whether the run's own labels have come to name another queue or priority. That changes no generation.

    It goes by what the run asked for, and not by the Job's labels, which an administrator may change.
    """
    asked, wanted = job.compute, spec.compute
    return asked is not None and (asked.queue, asked.queue_priority) != (wanted.queue, wanted.queue_priority)


def needs_new_affinity(job: ObservedJob, status: Status) -> bool:
    """Kubernetes lets it change only before the Job starts, and Kueue would drop quota that is reserved."""
    may_change = job.suspended and not job.started and not job.admission.has_quota
    return may_change and has_outdated_affinity(job, status)


def pods_to_remove(job: ObservedJob, now: datetime) -> tuple[str, ...]:
    """The pods that a preemption has left on a dead node. While one exists, the Job never replaces it."""
    preempted = job.pods if job.suspended else job.earlier_pods
    return tuple(pod.name for pod in preempted if is_abandoned(pod, now))


def deactivated_attempts(run: str, jobs: Iterable[ObservedJob]) -> list[ObservedJob]:
    """Such a Job stays even when its attempt is over, and the run gets no other GPUs while it does.

    Otherwise a failure or an edit would undo the deactivation. A preview is no attempt.
    """
    return [
        job
        for job in jobs
        if job.admission.is_deactivated and job.name.rpartition("-")[0] == f"{run}-{job.stage}"
    ]


def holds_quota(job: ObservedJob) -> bool:
    return job.queued and not (job.suspended or job.is_finished)
