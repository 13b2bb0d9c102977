"""Tells whether an attempt is over, and why. The trainer's container decides, not its pod or its Job."""

from datetime import datetime, timedelta

from vft.common.formatting import duration
from vft.protocol import stages
from vft.protocol.stages import Outcome, Stage, Verdict
from vft_operator.observed import ObservedJob, ObservedPod

POD_END_WAIT = timedelta(seconds=15)
"""How long after its container a pod is expected to end. With a plain sidecar it never does."""

_CAUSED_BY_OTHERS = {Verdict.INTERRUPTED, Verdict.PEER_LOST}
_NEVER_CAUSED_BY_DELETION = {Verdict.REFUSED, Verdict.STALE, Verdict.HARDWARE_FAULT, Verdict.HUNG}


def job_outcome(job: ObservedJob, now: datetime) -> Outcome | None:
    done = {
        pod.index: pod.outcome for pod in job.pods if pod.outcome and pod.outcome.verdict is Verdict.COMPLETE
    }
    if len(done) == job.size or job.complete:
        if job.stage is Stage.SCAN and not done:
            return _interrupted("the scan's pod was removed before its plan was read")
        return next(iter(done.values()), Outcome(verdict=Verdict.COMPLETE))
    if job.suspended:  # Kueue has taken its GPUs, and will give this same Job others.
        return None

    # The Job controller deletes a failed pod's peers before it says that the Job has failed.
    has_failed = bool(job.failure) or any(_has_failed(pod, now) for pod in job.pods)
    outcomes = [pod.outcome for pod in job.pods if pod.outcome]
    cause = stages.first_cause(outcomes) if outcomes else None
    if has_failed and cause and cause.verdict in {Verdict.REFUSED, Verdict.STALE}:
        return cause
    if evicted := next((pod for pod in job.pods if pod.eviction), None):
        return Outcome(verdict=Verdict.CRASHED, message=f"pod {evicted.name} was lost ({evicted.eviction})")
    # A Job of independent pods replaces a lost one by itself.
    if not job.has_independent_pods and (lost := _lost_pod(job, has_failed=has_failed)):
        return _interrupted(lost)
    if not has_failed:
        return None
    if cause is None or cause.verdict is Verdict.COMPLETE:
        return Outcome(verdict=Verdict.CRASHED, message=job.failure or "")
    if cause.verdict is Verdict.PEER_LOST and len(job.pods) < job.size:
        return _interrupted("a pod has vanished")
    return cause


def startup_timeout(job: ObservedJob, timeout: int, now: datetime) -> Outcome | None:
    """Ends an attempt whose pods fail to start, since it holds its quota and their GPUs meanwhile."""
    limit = timedelta(seconds=timeout)
    within = f"within {duration(timeout)}"
    for pod in job.pods:
        waiting = not (pod.running or pod.outcome or pod.finished or pod.deletion_deadline)
        if waiting and pod.placed_at and now > pod.placed_at + limit:
            why = f" ({pod.blocked})" if pod.blocked else ""
            return Outcome(verdict=Verdict.CRASHED, message=f"pod {pod.name} did not start {within}{why}")
    can_work = job.pods and job.has_independent_pods
    if job.blocked and not (job.suspended or can_work) and job.started and now > job.started + limit:
        # A quota that others use is a queue of sorts, and waiting in it costs no retry.
        verdict = Verdict.INTERRUPTED if "exceeded quota" in job.blocked else Verdict.CRASHED
        return Outcome(verdict=verdict, message=f"its pods could not be created {within} ({job.blocked})")
    return None


def is_blocked_by_sidecars(job: ObservedJob, now: datetime) -> bool:
    """Whether independent pods that are done keep the GPUs for which the rest are waiting."""
    lingering = [pod.outcome.at for pod in job.pods if pod.outcome and not pod.finished]
    is_idle = job.has_independent_pods and not any(pod.placed_at and not pod.outcome for pod in job.pods)
    return is_idle and not job.suspended and bool(lingering) and now >= max(lingering) + POD_END_WAIT


def _has_failed(pod: ObservedPod, now: datetime) -> bool:
    """Whether a pod failed of its own accord, and not because it was taken away."""
    if pod.outcome is None or pod.outcome.verdict is Verdict.COMPLETE or pod.disruption:
        return False
    if pod.deletion_deadline:
        return pod.outcome.verdict in _NEVER_CAUSED_BY_DELETION
    if pod.outcome.verdict in _CAUSED_BY_OTHERS:  # The cause may yet be reported.
        return pod.finished or now >= pod.outcome.at + POD_END_WAIT
    return True


def _lost_pod(job: ObservedJob, *, has_failed: bool) -> str | None:
    """Describes a pod that was taken away. One on a dead node may never be reported as failed."""
    for pod in job.pods:
        if pod.disruption:
            return f"pod {pod.name} was lost ({pod.disruption})"
        if pod.deletion_deadline and not has_failed:
            return f"pod {pod.name} was deleted"
    return job.failure if job.failure and "DisruptionTarget" in job.failure else None


def _interrupted(message: str) -> Outcome:
    return Outcome(verdict=Verdict.INTERRUPTED, message=message)
