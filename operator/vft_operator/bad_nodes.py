"""Which node an attempt blames, and whether all runs then stay off it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from vft.stages import Outcome, Stage, Verdict
from vft_operator.config import Health
from vft_operator.exclusions import Exclusion, Exclusions, in_force
from vft_operator.job_outcome import job_outcome
from vft_operator.observed import Observed, ObservedJob


@dataclass(frozen=True)
class Blame:
    node: str
    reason: str
    is_certain: bool = False


def suspect(job: ObservedJob, outcome: Outcome) -> str | None:
    if outcome.culprit:
        return job.node_of(outcome.culprit.pod)
    is_faulted = outcome.verdict is Verdict.HARDWARE_FAULT
    return next((pod.node for pod in job.pods if pod.outcome is outcome and is_faulted), None)


def straggler(job: ObservedJob) -> Blame | None:
    for slow in filter(None, (pod.progress.straggler for pod in job.pods if pod.progress)):
        if node := job.node_of(slow.pod):
            return Blame(
                node, f"rank {slow.rank} on {node} is {slow.slowdown:.1f} times as slow as its peers"
            )
    return None


def new_exclusions(
    observed: Observed, job: ObservedJob, pool: str, health: Health, now: datetime
) -> Exclusions:
    """None or one. A run gets one node excluded at a time, unless the GPU's own errors are the evidence.

    So a bug that follows a run from node to node costs the pool one node at most.
    """
    blame = _blame(job, health, now)
    known = in_force(observed.exclusions, now)
    if observed.exclusions is None or not blame or blame.node in known:
        return {}
    run = f"{observed.namespace}/{observed.name}"
    is_certain = blame.is_certain and not observed.spec.compute.image  # A user's image can claim anything.
    if sum(each.pool == pool for each in known.values()) >= health.max_excluded_nodes:
        return {}
    if not is_certain and any(each.run == run and not each.is_certain for each in known.values()):
        return {}
    until = now + timedelta(hours=health.exclusion_hours)
    return {
        blame.node: Exclusion(reason=blame.reason, pool=pool, run=run, is_certain=is_certain, until=until)
    }


def reason_to_move(job: ObservedJob, excluded: tuple[str, ...], health: Health) -> str | None:
    """Why a Job must make way for one that is placed anew. One that runs well is left where it is."""
    slow = straggler(job)
    if slow and health.replace_stragglers and slow.node in excluded:
        return slow.reason
    placed = sum(bool(pod.placed_at) for pod in job.pods)
    is_waiting = placed < (job.size if job.stage is Stage.TRAIN else 1)
    if is_waiting and job.excluded_nodes not in {None, excluded}:
        return "other nodes are excluded now"
    return None


def _blame(job: ObservedJob, health: Health, now: datetime) -> Blame | None:
    if not (outcome := job_outcome(job, now)):
        return straggler(job) if health.replace_stragglers else None
    node = outcome.culprit and job.node_of(outcome.culprit.pod)
    return Blame(node, outcome.message, outcome.culprit.is_certain) if node and outcome.culprit else None
