"""The run's state machine: a pure function from what is observed to the next status and the Jobs to match.

The status names the one Job that should exist. It is written before any Job is touched, so an operator
that is killed between the two finds the same decision waiting for it.
"""

import hashlib
import json
import math
import random
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from vft import names, paths
from vft.errors import UserError
from vft.restart_policy import Fail, Failures, Restart, Skip, after_failure
from vft.spec import Spec
from vft.stage_table import stage_after
from vft.stages import Outcome, Plan, Stage, Verdict
from vft.status import ENDED, Phase, Previews, Status
from vft_operator import bad_nodes, gang_size
from vft_operator.cleanup import has_ended, jobs_to_delete, may_still_write
from vft_operator.config import Config, Pool
from vft_operator.exclusions import Exclusions, in_force
from vft_operator.job_outcome import is_blocked_by_sidecars, job_outcome, partly_scheduled, startup_timeout
from vft_operator.observed import Observed, ObservedJob
from vft_operator.previews import current_preview, follow_previews
from vft_operator.status_fields import describe, with_conditions, with_progress

POLL = timedelta(seconds=5)
IDLE_POLL = timedelta(seconds=60)


@dataclass(frozen=True)
class Decision:
    status: Status
    create: bool = False
    """Whether to create the Job that the status names."""
    create_preview: bool = False
    create_spare: bool = False
    delete: tuple[str, ...] = ()
    exclude: Exclusions = field(default_factory=dict)
    """Nodes that all runs are to stay off from now on."""
    expired: bool = False
    """Whether to delete the resource itself."""
    again_in: timedelta | None = None


def decide(observed: Observed, config: Config, now: datetime) -> Decision:
    spec = observed.spec
    status = _follow_spec(observed, now)
    if (problem := observed.spec_problem or observed.output_problem) and status.phase not in ENDED:
        status = fail(status, problem)
    status, pool, misplacement = _place(spec, status, config)
    exclude = _new_exclusions(observed, status, pool, now)
    excluded = sorted({*in_force(observed.exclusions, now), *exclude}) if status.stage else ()
    status = _follow_job(observed, status.but(excluded_nodes=tuple(excluded)), pool, now)
    if status.stage and (deadline := _later(status.started_at, spec.deadline_seconds)) and now >= deadline:
        status = fail(status, "spec.deadlineSeconds has passed; retry to continue from the last checkpoint")
    if status.phase in ENDED and not status.finished_at:
        status = status.but(finished_at=now)

    job = _current_job(observed, status)
    status = follow_previews(observed, status, job, now)
    preview = current_preview(observed, status)
    spare = gang_size.current_spare(observed, status, job, now)
    others = [other for other in observed.jobs if all(other is not each for each in (job, preview, spare))]
    old_pods = [*observed.orphaned_pods, *(pod for other in others for pod in other.pods)]
    terminating = sum(may_still_write(pod, now) for pod in old_pods)
    status = describe(status, job, terminating=terminating)
    if misplacement and status.stage and not job:
        status = status.but(phase=Phase.PENDING, message=misplacement)
    backing_off = status.not_before is not None and now < status.not_before
    expiry = _later(status.finished_at, spec.ttl_seconds_after_finished)
    again_in = _pause(job, now) if status.stage else (expiry - now if expiry else None)
    return Decision(
        status=with_conditions(status, now).but(observed_spec=_digest(observed, status.phase)),
        create=bool(pool and status.stage and not job and not terminating and not backing_off),
        create_preview=bool(pool and status.previews.active and not preview),
        create_spare=bool(pool and gang_size.wants_spare(status, job, now) and not spare),
        delete=jobs_to_delete(others, now),
        exclude=exclude,
        expired=expiry is not None and now >= expiry,
        again_in=POLL if terminating or not all(map(has_ended, others)) else again_in,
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


def _place(spec: Spec, status: Status, config: Config) -> tuple[Status, Pool | None, str | None]:
    """Finds the run's pool. A spec that suits none fails, but if the pools have changed its Job goes on."""
    if not status.stage:
        return status, None, None
    try:
        _, pool = config.place(spec)
    except UserError as error:
        if status.stage is Stage.SCAN and not status.pool:
            return fail(status, str(error)), None, None
        return status, None, f"{error}; the run waits until the spec or the pools change"
    return status.but(pool=config.pool_name(spec)), pool, None


def _new_exclusions(observed: Observed, status: Status, pool: Pool | None, now: datetime) -> Exclusions:
    job = _current_job(observed, status)
    if not (job and pool and status.pool):
        return {}
    return bad_nodes.new_exclusions(observed, job, status.pool, pool.health, now)


def _follow_job(observed: Observed, status: Status, pool: Pool | None, now: datetime) -> Status:
    job = _current_job(observed, status)
    if job is None:
        return status
    compute = observed.spec.compute
    pool = pool or Pool(gpus_per_node=0)
    status = with_progress(status, job, expects_rdma=pool.fabric.rdma and compute.gpus_per_node != 0)
    if outcome := job_outcome(job, now) or startup_timeout(job, compute.startup_timeout_seconds, now):
        return _after(outcome, job, status, observed, now)
    if is_blocked_by_sidecars(job, now):  # The scan shares out what is left among new pods.
        return _begin(status, Stage.SCAN)
    if reason := bad_nodes.reason_to_move(job, status.excluded_nodes, pool.health):
        return _begin(status, job.stage).but(last_failure=reason)
    # The scan chooses the parallel layout for another size.
    if nodes := gang_size.smaller_size(job, status, pool, now):
        return _begin(status, Stage.SCAN).but(nodes=nodes)
    if spare := gang_size.current_spare(observed, status, job, now):
        if spare.is_training:
            nodes = gang_size.larger_size(observed.spec, status)
            return _begin(status, Stage.SCAN).but(nodes=nodes if nodes < compute.nodes else None)
        if gang_size.has_given_up(spare, pool, now):
            return status.but(grow_after=now + gang_size.PAUSE_BETWEEN_SPARES)
    if bad_nodes.needs_avoided_nodes(job, status, pool.placement_timeout_seconds, now):
        return _begin(status, job.stage).but(avoided_nodes=())
    if problem := partly_scheduled(job, pool.placement_timeout_seconds, now):
        # Rivals pause for different times, so that one of them gets all the nodes.
        pause = pool.placement_timeout_seconds * random.Random(job.pods[0].name).uniform(0.1, 0.5)
        return _begin(status, job.stage).but(last_failure=problem, not_before=_later(now, math.ceil(pause)))
    return status


def fail(status: Status, message: str) -> Status:
    return status.but(phase=Phase.FAILED, message=message, stage=None, not_before=None, time_left=None)


def _current_job(observed: Observed, status: Status) -> ObservedJob | None:
    name = status.stage and names.job_name(observed.name, status.stage, status.attempt)
    return next((job for job in observed.jobs if job.name == name), None)


def _follow_spec(observed: Observed, now: datetime) -> Status:
    """Acts on an edit or a retry: both start at the scan, which judges the spec against the stored run."""
    status = observed.status
    is_newer = observed.generation != status.observed_generation
    edited = is_newer and _digest(observed, status.phase) != status.observed_spec
    retried = observed.retry != status.observed_retry and status.phase in ENDED
    status = status.but(observed_generation=observed.generation, observed_retry=observed.retry)
    if not (edited or retried):
        return status
    status = status.but(phase=Phase.PENDING, failures=0, rescans=0, last_failure=None, not_before=None)
    status = status.but(export=None, time_left=None, warning=None, pool=None, avoided_nodes=())
    status = status.but(
        previews=Previews(jobs=status.previews.jobs), nodes=None, gang_sizes=(), grow_after=None
    )
    if status.finished_at or not status.started_at:
        status = status.but(started_at=now, finished_at=None)
    if observed.spec.suspend:
        return status.but(phase=Phase.SUSPENDED, stage=None)
    return _begin(status, Stage.SCAN)


def _digest(observed: Observed, phase: Phase) -> str:
    """A hash of the fields whose change restarts the run. A new deadline continues one that has failed."""
    written = observed.spec.as_written()
    written.pop("ttlSecondsAfterFinished", None)
    if phase is not Phase.FAILED:
        written.pop("deadlineSeconds", None)
    text = observed.spec_problem or json.dumps(written, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _begin(status: Status, stage: Stage) -> Status:
    kept = status.progress if stage is status.stage else None
    return status.but(stage=stage, attempt=status.attempt + 1, progress=kept, time_left=None, straggler=None)


def _after(outcome: Outcome, job: ObservedJob, status: Status, observed: Observed, now: datetime) -> Status:
    if outcome.verdict is Verdict.COMPLETE:
        return _advance(outcome, job, status, observed)
    if node := bad_nodes.suspect(job, outcome):
        status = bad_nodes.with_suspect(status, node, outcome)
        outcome = outcome.but(message=f"node {node} is suspect: {outcome.message}")
    if outcome.verdict is not Verdict.REFUSED:
        status = status.but(last_failure=outcome.message)
    failures = Failures(status.failures, status.rescans)
    progress = (pod.progress for pod in job.pods)
    match after_failure(job.stage, status.plan or Plan(), outcome, failures, progress):
        case Restart(stage, failures, pause):
            status = _begin(_with_failures(status, failures), stage)
            return status.but(not_before=now + pause) if pause else status
        case Skip(stage, warning):
            status = _begin(_with_failures(status, Failures()), stage)
            return status.but(warning=warning, last_failure=None, not_before=None)
        case Fail(message, failures):
            return fail(_with_failures(status, failures), message)


def _with_failures(status: Status, failures: Failures) -> Status:
    return status.but(failures=failures.in_a_row, rescans=failures.rescans)


def _advance(outcome: Outcome, job: ObservedJob, status: Status, observed: Observed) -> Status:
    plan = outcome.plan or status.plan or Plan()
    status = status.but(plan=plan, failures=0, not_before=None, last_failure=None)
    if outcome.plan:
        status = status.but(warning=plan.warning or plan.lasting_warning)
        status = status if status.nodes else status.but(gang_sizes=plan.smaller_gangs)
    if job.stage is Stage.SCAN and not status.trainer_image and not observed.spec.compute.image:
        status = status.but(trainer_image=job.pods[0].image)
    if following := stage_after(job.stage, plan):
        return _begin(status, following)
    export = paths.final_export_of(observed.spec.storage.output)
    message = "; ".join(filter(None, [f"The weights are in {export}", status.warning]))
    done = status.but(phase=Phase.SUCCEEDED, message=message, export=export)
    return done.but(stage=None, rescans=0, time_left=None)
