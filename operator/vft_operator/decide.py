"""The run's state machine: a pure function from what is observed to the next status and the Jobs to match.

The status names the one Job that should exist. It is written before any Job is touched, so an operator
that is killed between the two finds the same decision waiting for it.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from vft.common.errors import UserError
from vft.protocol.stage_table import STAGES
from vft.protocol.stages import Stage
from vft.protocol.status import ENDED, HeldOutput, Phase, Status, StoreAddress
from vft.spec import Spec
from vft_operator import bad_nodes, gang_size, waiting, webhook
from vft_operator.attempts import current_job, fail, follow_job
from vft_operator.cleanup import has_ended, jobs_to_delete, may_still_write
from vft_operator.conditions import with_conditions
from vft_operator.config import Config, Pool
from vft_operator.edits import follow_spec, spec_digest
from vft_operator.exclusions import Exclusions, in_force
from vft_operator.observed import Observed, ObservedJob
from vft_operator.previews import current_preview, follow_previews
from vft_operator.status_fields import describe, with_last_save
from vft_operator.usage import with_usage

POLL = timedelta(seconds=5)
IDLE_POLL = timedelta(seconds=60)


@dataclass(frozen=True)
class Decision:
    status: Status
    create: bool = False
    """Whether to create the Job that the status names."""
    create_preview: bool = False
    update_affinity: bool = False
    """Whether that Job waits in its queue with an outdated list of nodes to stay off."""
    admitted_size: int | None = None
    """The size at which that Job was admitted, if some of its pods have yet to be told."""
    delete: tuple[str, ...] = ()
    remove_pods: tuple[str, ...] = ()
    """Pods on dead nodes, which are removed by force."""
    exclude: Exclusions = field(default_factory=dict)
    """Nodes that all runs are to stay off from now on."""
    announce: bool = False
    """Whether to tell the webhook that the run has ended."""
    expired: bool = False
    """Whether to delete the resource itself."""
    again_in: timedelta | None = None


def decide(observed: Observed, config: Config, now: datetime) -> Decision:
    spec = observed.spec
    status = follow_spec(observed, now)
    config = config.for_run(spec, status)
    if (problem := observed.spec_problem or observed.output_problem) and status.phase not in ENDED:
        status = fail(status, problem)
    status, pool, misplacement = _place(observed, status, config)
    exclude = _new_exclusions(observed, status, pool, now)
    status = _with_excluded_nodes(status, {*in_force(observed.exclusions, now), *exclude})
    status = follow_job(observed, status, pool, now)
    if status.stage and (deadline := _later(status.started_at, spec.deadline_seconds)) and now >= deadline:
        status = fail(status, "spec.deadlineSeconds has passed; retry to continue from the last checkpoint")
    status = _with_ending(_with_held_output(status, observed, now), config, now)

    job = current_job(observed, status)
    status = follow_previews(observed, status, job, now)
    preview = current_preview(observed, status)
    others = [other for other in observed.jobs if other is not job and other is not preview]
    old_pods = [*observed.orphaned_pods, *(pod for other in others for pod in other.pods)]
    terminating = sum(may_still_write(pod, now) for pod in old_pods)
    if status.phase is Phase.SUSPENDED:
        status = with_last_save(status, old_pods)
    has_queue = bool(spec.compute.queue or (pool and pool.queue))
    status = describe(status, job, terminating=terminating, has_queue=has_queue)
    if misplacement and status.stage and not job:
        status = status.but(phase=Phase.PENDING, message=misplacement)
    deactivated = waiting.deactivated_attempts(observed.name, others)
    others = [other for other in others if other not in deactivated]
    is_held_back = bool(deactivated and status.stage and STAGES[status.stage].gpus and not job)
    if is_held_back:
        message = f"Job {deactivated[0].name} holds it back: {deactivated[0].blocked}"
        status = status.but(phase=Phase.QUEUED, message=message)
    status = with_conditions(status, now).but(observed_spec=spec_digest(observed, status.phase))
    status = with_usage(status, observed, config, now)

    backing_off = status.not_before is not None and now < status.not_before
    # A gang that may be smaller would be admitted to what the run's own earlier Jobs have left over.
    is_in_its_own_way = bool(gang_size.least_size(spec, status)) and any(map(waiting.holds_quota, others))
    must_wait = terminating or backing_off or is_in_its_own_way or is_held_back
    expiry = None if status.is_unannounced else _later(status.finished_at, spec.ttl_seconds_after_finished)
    again_in = _pause(job, now) if status.stage else (expiry - now if expiry else None)
    if terminating or not all(map(has_ended, others)):
        again_in = POLL
    elif status.is_unannounced:
        again_in = IDLE_POLL if observed.status.is_unannounced else timedelta(0)
    return Decision(
        status=status,
        create=bool(pool and status.stage and not (job or must_wait)),
        create_preview=bool(pool and status.previews.active and not preview),
        update_affinity=bool(pool and job and waiting.needs_new_affinity(job, status)),
        admitted_size=gang_size.untold_size(job) if job else None,
        delete=jobs_to_delete(others, now),
        remove_pods=waiting.pods_to_remove(job, now) if job else (),
        exclude=exclude,
        announce=status.is_unannounced and observed.status.is_unannounced,
        expired=expiry is not None and now >= expiry,
        again_in=again_in,
    )


def _pause(job: ObservedJob | None, now: datetime) -> timedelta:
    """The time until the next pass.

    It grows while no pod has a node, since there is no progress to ask for.
    """
    if not job or any(pod.placed_at for pod in job.pods):
        return POLL
    return min(max(now - (job.started or job.created), POLL), IDLE_POLL)


def _later(start: datetime | None, seconds: int | None) -> datetime | None:
    return start + timedelta(seconds=seconds) if start and seconds is not None else None


def _place(observed: Observed, status: Status, config: Config) -> tuple[Status, Pool | None, str | None]:
    """Finds the run's pool. A spec that suits none fails, but if the pools have changed its Job goes on."""
    last_pool = observed.status.pool
    if not status.stage:
        named = config.pools.get(config.pool_name(observed.spec))
        if named and not last_pool and status.phase is Phase.SUSPENDED:  # It was created so.
            is_open = named.limits.serves(observed.namespace)
            status = status.but(storage=_store_address(observed.spec, named) if is_open else None)
        return status.but(pool=last_pool), None, None
    try:
        spec, pool = config.place(observed.spec, observed.namespace)
    except UserError as error:
        if status.stage is Stage.SCAN and not status.pool:
            return fail(status, str(error)).but(pool=last_pool), None, None
        return status, None, f"{error}; the run waits until the spec or the pools change"
    if not status.pool and (before := config.pools.get(last_pool or "")) and before.image != pool.image:
        status = status.but(trainer_image=None)  # The old image may lack the new fabric's libraries.
    return status.but(pool=config.pool_name(spec), storage=_store_address(observed.spec, pool)), pool, None


def _store_address(spec: Spec, pool: Pool) -> StoreAddress | None:
    if not pool.storage:
        return None
    storage = pool.applied_to(spec).storage
    return StoreAddress(
        endpoint=storage.endpoint, region=storage.region, addressing_style=storage.addressing_style
    )


def _new_exclusions(observed: Observed, status: Status, pool: Pool | None, now: datetime) -> Exclusions:
    job = current_job(observed, status)
    if not (job and pool and status.pool):
        return {}
    return bad_nodes.new_exclusions(observed, job, status.pool, pool.health, now)


def _with_excluded_nodes(status: Status, excluded: set[str]) -> Status:
    """A gang that pauses for lack of nodes tries again as soon as one is free to use."""
    if status.failed_placements and not excluded.issuperset(status.excluded_nodes):
        status = status.but(not_before=None, failed_placements=0)
    return status.but(excluded_nodes=tuple(sorted(excluded)) if status.stage else ())


def _with_held_output(status: Status, observed: Observed, now: datetime) -> Status:
    held = status.held_output
    if status.phase in ENDED or (held and held.digest != observed.output):
        held = None
    if status.stage not in {None, Stage.SCAN}:
        may_be_staged = bool(observed.spec.compute.image or (status.plan and status.plan.is_store_redirected))
        is_unproven = may_be_staged and (held is None or held.is_unproven)
        held = HeldOutput(digest=observed.output, since=held.since if held else now, is_unproven=is_unproven)
    return status.but(held_output=held)


def _with_ending(status: Status, config: Config, now: datetime) -> Status:
    if status.phase not in ENDED:
        return status.but(is_unannounced=False)
    if not status.finished_at:
        return status.but(finished_at=now, is_unannounced=config.webhook_url is not None)
    is_worth_trying = config.webhook_url is not None and now < status.finished_at + webhook.TRIED_FOR
    return status.but(is_unannounced=status.is_unannounced and is_worth_trying)
