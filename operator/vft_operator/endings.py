"""Tells whether an attempt is over, and why."""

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
    # Encode pods are independent, so their Job replaces a lost one by itself.
    if job.stage is not Stage.ENCODE and (lost := _lost_pod(job)):
        return _interrupted(lost)
    if job.failure:
        explained = cause and cause.verdict is not Verdict.COMPLETE
        return cause if explained else Outcome(verdict=Verdict.CRASHED, message=job.failure)
    return None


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
