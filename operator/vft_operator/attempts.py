"""Follows the run's current Job: whether it goes on, makes way for another attempt, or ends the run."""

from datetime import datetime

from vft.common.formatting import duration
from vft.protocol import names
from vft.protocol.restart_policy import Fail, Failures, Restart, Skip, after_failure
from vft.protocol.stage_table import stage_after
from vft.protocol.stages import Outcome, Plan, Stage, Verdict
from vft.protocol.status import Phase, Status
from vft.runs import paths
from vft.spec import Spec
from vft_operator import bad_nodes, gang_size, waiting
from vft_operator.config import Pool
from vft_operator.job_outcome import is_blocked_by_sidecars, job_outcome, startup_timeout
from vft_operator.observed import Observed, ObservedJob
from vft_operator.recommendation import with_recommendation
from vft_operator.status_fields import with_progress, without_time_left


def current_job(observed: Observed, status: Status) -> ObservedJob | None:
    name = status.stage and names.job_name(observed.name, status.stage, status.attempt)
    return next((job for job in observed.jobs if job.name == name), None)


def follow_job(observed: Observed, status: Status, pool: Pool | None, now: datetime) -> Status:
    job = current_job(observed, status)
    if job is None:
        return status
    spec = observed.spec
    pool = pool or Pool(gpus_per_node=0)
    status = with_progress(status, job, expects_rdma=pool.fabric.rdma and spec.compute.gpus_per_node != 0)
    status = with_recommendation(gang_size.with_observed_size(status, spec, job), job)
    if job.is_training:
        status = status.but(failed_placements=0)
    if outcome := job_outcome(job, now) or startup_timeout(job, spec.compute.startup_timeout_seconds, now):
        return gang_size.for_a_new_attempt(_after(outcome, job, status, observed, now), spec, now)
    if job.suspended and waiting.is_relabelled(job, spec):
        return begin(status, job.stage)
    if job.suspended:
        return _while_queued(job, status, pool, now)
    return _while_admitted(job, status, spec, pool, now)


def fail(status: Status, message: str) -> Status:
    return without_time_left(status).but(phase=Phase.FAILED, message=message, stage=None, not_before=None)


def begin(status: Status, stage: Stage) -> Status:
    """Names a new attempt's Job."""
    if stage is not status.stage:
        status = status.but(progress=None, done=None, total=None)
    return without_time_left(status).but(stage=stage, attempt=status.attempt + 1, straggler=None)


def _while_queued(job: ObservedJob, status: Status, pool: Pool, now: datetime) -> Status:
    """The Job stays, unless the run gives up."""
    if status.time_left:  # It was preempted while under way. Its pace and its last restart are past.
        status = without_time_left(status).but(last_failure=None)
    if bad_nodes.needs_avoided_nodes(job, status, pool.placement_timeout_seconds, now):
        status = status.but(avoided_nodes=())
    if not (problem := waiting.uncounted_timeout(job, status)):
        return status
    assert job.admission.timeout
    status = status.but(queue_timeout_at=job.admission.timeout.at, last_failure=problem)
    step = _step_after(Outcome(verdict=Verdict.CRASHED, message=problem), job, status)
    return _with_failures(status, step.failures) if isinstance(step, Restart) else _taken(step, status, now)


def _while_admitted(job: ObservedJob, status: Status, spec: Spec, pool: Pool, now: datetime) -> Status:
    timeout = pool.placement_timeout_seconds
    if is_blocked_by_sidecars(job, now) and job.stage is Stage.SAMPLE:  # As many as ran share what is left.
        plan = (status.plan or Plan()).but(sample_pods=sum(bool(pod.outcome) for pod in job.pods))
        return begin(status, job.stage).but(plan=plan)
    if is_blocked_by_sidecars(job, now):  # The scan shares out what is left among new pods.
        return begin(status, Stage.SCAN)
    if reason := bad_nodes.reason_to_move(job, status, pool.health):
        return begin(status, job.stage).but(last_failure=reason)
    problem = waiting.partly_placed(job, timeout, spec.compute.grace_seconds, now)
    if problem and (smaller := gang_size.shrunk(status, spec, job, timeout, now)):
        return begin(smaller, job.stage).but(last_failure=problem)
    if bad_nodes.needs_avoided_nodes(job, status, timeout, now):
        return begin(status, job.stage).but(avoided_nodes=())
    if problem:
        pause = waiting.pause_after_letting_go(job, status.failed_placements, timeout)
        if status.excluded_nodes:
            problem += f"; excluded as bad: {', '.join(status.excluded_nodes)}"
        return begin(status, job.stage).but(
            last_failure=f"{problem}; it let go of them for {duration(pause.total_seconds())}",
            not_before=now + pause,
            failed_placements=status.failed_placements + 1,
        )
    if gang_size.has_lost_its_nodes(status, spec, job, timeout, now):
        return begin(status, job.stage).but(nodes=None, grow_after=None)
    return status


def _after(outcome: Outcome, job: ObservedJob, status: Status, observed: Observed, now: datetime) -> Status:
    if outcome.verdict is Verdict.COMPLETE:
        return _advance(outcome, job, status, observed)
    if node := bad_nodes.suspect(job, outcome):
        status = bad_nodes.with_suspect(status, node, outcome)
        outcome = outcome.but(message=f"node {node} is suspect: {outcome.message}")
    if outcome.verdict is not Verdict.REFUSED:
        status = status.but(last_failure=outcome.message)
    return _taken(_step_after(outcome, job, status), status, now)


def _step_after(outcome: Outcome, job: ObservedJob, status: Status) -> Restart | Skip | Fail:
    failures = Failures(status.failures, status.rescans)
    return after_failure(
        job.stage, status.plan or Plan(), outcome, failures, (pod.progress for pod in job.pods)
    )


def _taken(step: Restart | Skip | Fail, status: Status, now: datetime) -> Status:
    match step:
        case Restart(stage, failures, pause):
            status = begin(_with_failures(status, failures), stage)
            return status.but(not_before=now + pause) if pause else status
        case Skip(stage, warning):
            status = begin(_with_failures(status, Failures()), stage)
            return status.but(warning=warning, last_failure=None, not_before=None)
        case Fail(message, failures):
            return fail(_with_failures(status, failures), message)


def _with_failures(status: Status, failures: Failures) -> Status:
    return status.but(failures=failures.in_a_row, rescans=failures.rescans)


def _advance(outcome: Outcome, job: ObservedJob, status: Status, observed: Observed) -> Status:
    if job.stage in {Stage.TRAIN, Stage.FINISH} and not any(pod.outcome for pod in job.pods):
        # Its pods were removed before they were read, so only a scan can tell how the run stands.
        return begin(status, Stage.SCAN)
    plan = outcome.plan or status.plan or Plan()
    status = status.but(plan=plan, failures=0, not_before=None, last_failure=None)
    if outcome.plan:
        status = status.but(warning=plan.warning or plan.lasting_warning)
        status = status.but(gang_sizes=gang_size.smaller_sizes(observed.spec, status))
    if job.stage is Stage.SCAN and not status.trainer_image and not observed.spec.compute.image:
        status = status.but(trainer_image=job.pods[0].image)
    if following := stage_after(job.stage, plan):
        return begin(status, following)
    if plan.paused_at:
        return without_time_left(status).but(phase=Phase.SUSPENDED, stage=None, rescans=0)
    export = paths.final_export_of(observed.spec.storage.output)
    message = "; ".join(filter(None, [f"The weights are in {export}", status.advice, status.warning]))
    done = status.but(phase=Phase.SUCCEEDED, message=message, export=export)
    return without_time_left(done).but(stage=None, rescans=0)
