"""Which node an attempt blames, and whether all runs then stay off it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from vft.common.cuda_errors import may_be_a_bug_or_a_bad_gpu
from vft.protocol.stage_table import STAGES
from vft.protocol.stages import Outcome, Stage, Verdict
from vft.protocol.status import Status
from vft_operator.config import Health
from vft_operator.exclusions import Exclusion, Exclusions, in_force
from vft_operator.job_outcome import job_outcome
from vft_operator.observed import Observed, ObservedJob

_SUSPECTS_REMEMBERED = 16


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


def with_suspect(status: Status, node: str, outcome: Outcome) -> Status:
    """Has the run leave the node.

    A preference would not do that in a busy pool, where the node that the run has left is the only free one.
    """

    def with_node(nodes: tuple[str, ...]) -> tuple[str, ...]:
        return (*(other for other in nodes if other != node), node)[-_SUSPECTS_REMEMBERED:]

    status = status.but(suspect_nodes=with_node(status.suspect_nodes))
    if outcome.culprit and node not in status.excluded_nodes:
        return status.but(avoided_nodes=with_node(status.avoided_nodes))
    return status


def needs_avoided_nodes(job: ObservedJob, status: Status, timeout: int, now: datetime) -> bool:
    """Whether a Job has waited too long for other nodes. The pool may have none, and the run must end."""
    is_avoiding = bool(status.avoided_nodes and STAGES[job.stage].gpus)
    limit = (job.started or job.created) + timedelta(seconds=timeout)
    return is_avoiding and _is_waiting(job) and now > limit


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

    So a slow or hanging run costs the pool one node at most. An error that may follow the run costs none,
    and at least half of a pool always stays.
    """
    blame = _blame(job, health, now)
    known = in_force(observed.exclusions, now)
    if observed.exclusions is None or not blame or blame.node in known:
        return {}
    if observed.spec.compute.image:  # A user's image can claim anything.
        return {}
    run = f"{observed.namespace}/{observed.name}"
    if sum(exclusion.pool == pool for exclusion in known.values()) >= health.max_excluded_nodes:
        return {}
    nodes = observed.pool_nodes
    if blame.node in nodes and 2 * len(nodes.keys() - {*known, blame.node}) < len(nodes):
        return {}
    if not blame.is_certain and any(other.run == run and not other.is_certain for other in known.values()):
        return {}
    exclusion = Exclusion(
        reason=blame.reason,
        pool=pool,
        run=run,
        is_certain=blame.is_certain,
        ends_with_the_node=nodes.get(blame.node, False),
        until=now + timedelta(hours=health.exclusion_hours),
    )
    return {blame.node: exclusion}


def barred_nodes(status: Status) -> tuple[str, ...]:
    """The nodes that the run's GPU pods must stay off."""
    return tuple(sorted({*status.excluded_nodes, *status.avoided_nodes}))


def has_outdated_affinity(job: ObservedJob, status: Status) -> bool:
    return job.excluded_nodes is not None and set(job.excluded_nodes) != set(barred_nodes(status))


def reason_to_move(job: ObservedJob, status: Status, health: Health) -> str | None:
    """Why a Job must make way for one that is placed anew. One that runs well is left where it is."""
    barred = barred_nodes(status)
    slow = straggler(job)
    if slow and health.replace_stragglers and slow.node in barred:
        return slow.reason
    if job.suspended or not (_is_waiting(job) and has_outdated_affinity(job, status)):
        return None
    # A Job that a queue has admitted or ordered keeps its place, unless its old affinity does harm.
    is_on_a_barred_node = any(pod.node in barred for pod in job.pods)
    may_lack_a_freed_node = not job.placed and not set(job.excluded_nodes or ()) <= set(barred)
    is_needed = not job.queued or is_on_a_barred_node or may_lack_a_freed_node
    return "other nodes are excluded now" if is_needed else None


def _is_waiting(job: ObservedJob) -> bool:
    return job.placed < (job.size if job.stage is Stage.TRAIN else 1)


def _blame(job: ObservedJob, health: Health, now: datetime) -> Blame | None:
    if not (outcome := job_outcome(job, now)):
        return straggler(job) if health.replace_stragglers else None
    culprit = outcome.culprit
    # A run keeps its trainer image, which may take such an error for certain proof.
    if not culprit or culprit.may_follow_the_run or may_be_a_bug_or_a_bad_gpu(outcome.message):
        return None
    node = job.node_of(culprit.pod)
    return Blame(node, outcome.message, culprit.is_certain) if node else None
