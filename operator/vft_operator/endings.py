"""Tells whether an attempt is over, and why."""

from datetime import datetime, timedelta

from vft import stages
from vft.stages import Outcome, Stage, Verdict
from vft_operator.observed import ObservedJob


def ending(job: ObservedJob) -> Outcome | None:
    outcomes = [pod.outcome for pod in job.pods if pod.outcome]
    if job.complete:
        done = [outcome for outcome in outcomes if outcome.verdict is Verdict.COMPLETE]
        if job.stage is Stage.SCAN and not done:
            return _interrupted("the scan's pod was removed before its plan was read")
        return done[0] if done else Outcome(verdict=Verdict.COMPLETE)
    if job.suspended:  # Kueue has taken its GPUs, and will give this same Job others.
        return None

    cause = stages.first_cause(outcomes) if outcomes else None
    if job.failure and cause and cause.verdict in {Verdict.REFUSED, Verdict.STALE}:
        return cause
    if evicted := next((pod for pod in job.pods if pod.eviction), None):
        return Outcome(verdict=Verdict.CRASHED, message=f"pod {evicted.name} was lost ({evicted.eviction})")
    # Encode pods are independent, so their Job replaces a lost one by itself.
    if job.stage is not Stage.ENCODE and (lost := _lost_pod(job)):
        return _interrupted(lost)
    if not job.failure:
        return None
    if cause is None or cause.verdict is Verdict.COMPLETE:
        return Outcome(verdict=Verdict.CRASHED, message=job.failure)
    if cause.verdict is Verdict.DESERTED and len(job.pods) < job.size:
        return _interrupted("a pod has vanished")
    return cause


def slow_start(job: ObservedJob, timeout: int, now: datetime) -> Outcome | None:
    """A pod that has a node holds its GPUs, and perhaps a whole gang's, while it fails to start."""
    for pod in job.pods:
        waiting = not (pod.running or pod.finished or pod.gone_by)
        if waiting and pod.placed_at and now > pod.placed_at + timedelta(seconds=timeout):
            why = f" ({pod.blocked})" if pod.blocked else ""
            message = f"pod {pod.name} did not start within {stages.duration(timeout)}{why}"
            return Outcome(verdict=Verdict.CRASHED, message=message)
    return None


def half_placed(job: ObservedJob, timeout: int, now: datetime) -> str | None:
    """Without a queue, two gangs can each hold the nodes that the other is waiting for."""
    placed = [pod.placed_at for pod in job.pods if pod.placed_at]
    if job.stage is not Stage.TRAIN or job.queued or len(placed) in {0, job.size}:
        return None
    if now <= min(placed) + timedelta(seconds=timeout):
        return None
    return f"only {len(placed)} of {job.size} pods found a node within {stages.duration(timeout)}"


def _lost_pod(job: ObservedJob) -> str | None:
    """A pod on a dead node may never be reported as failed, so its deletion alone ends the attempt."""
    for pod in job.pods:
        if pod.disruption:
            return f"pod {pod.name} was lost ({pod.disruption})"
        if pod.gone_by and not job.failure:  # After a failure, it is the Job that deletes them.
            return f"pod {pod.name} was deleted"
    return job.failure if job.failure and "DisruptionTarget" in job.failure else None


def _interrupted(message: str) -> Outcome:
    return Outcome(verdict=Verdict.INTERRUPTED, message=message)
