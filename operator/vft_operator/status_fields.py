"""The parts of the status that are there to be read: phase, message and progress."""

from collections.abc import Iterable

from vft.common.formatting import counted, duration, goodput
from vft.protocol.stage_table import STAGES
from vft.protocol.stages import Plan, Progress, Stage, paused_message
from vft.protocol.status import Phase, Status
from vft_operator import bad_nodes
from vft_operator.observed import ObservedJob, ObservedPod
from vft_operator.previews import WAITING

_MOST_SECONDS = 10**9


def without_time_left(status: Status) -> Status:
    return status.but(time_left=None, seconds_left=None)


def with_progress(status: Status, job: ObservedJob, *, expects_rdma: bool) -> Status:
    reports = [pod.progress for pod in job.pods if pod.progress]
    if not reports:
        return status
    if standing := next((report.standing for report in reports if report.standing), None):
        status = status.but(standing=standing)
    if job.stage is Stage.TRAIN:
        status = _with_health(status, job, reports)
    if any(report.restart and report.restart.is_under_way for report in reports):
        return without_time_left(status)
    if not job.has_independent_pods:  # A gang's pods all say the same, at slightly different times.
        reports = [max(reports, key=lambda report: (report.done, report.saved))]
    done = sum(report.done for report in reports)
    total = sum(report.total for report in reports)
    left = min(max(0, *(report.seconds_left or 0 for report in reports)), _MOST_SECONDS)
    status = without_time_left(status.but(progress=f"{done}/{total}", done=done, total=total))
    if left:
        status = status.but(time_left=duration(left), seconds_left=round(left))
    (first, *_) = reports
    plan = status.plan or Plan()
    if network := first.network:
        slow = f"the pool has RDMA, but the gang runs on TCP, at {network}"
        warning = slow if expects_rdma and network.is_tcp else plan.lasting_warning
        status = status.but(
            network=str(network), gigabytes_per_second=network.gigabytes_per_second, warning=warning
        )
    if warnings := [report.warning for report in reports if report.warning]:
        status = status.but(warning=warnings[0])
    if first.held_out:
        status = status.but(held_out=str(first.held_out), held_out_loss=float(f"{first.held_out.loss:.4g}"))
    if job.stage is Stage.TRAIN or first.loss is not None:
        if first.saved > max(status.saved_step or 0, first.restart.saved if first.restart else 0):
            status = status.but(failures=0, rescans=0)
        status = status.but(saved_step=first.saved or None)  # It falls if a checkpoint proves damaged.
    if first.loss is None:
        return status
    if status.warning == plan.warning:  # It fits after all.
        status = status.but(warning=plan.lasting_warning)
    return status.but(step=done, loss=float(f"{first.loss:.4g}"))


def with_last_save(status: Status, pods: Iterable[ObservedPod]) -> Status:
    """A gang that is told to stop saves a checkpoint, after its Job has ceased to be the run's."""
    stopping = (pod for pod in pods if pod.stage is Stage.TRAIN and pod.deletion_deadline)
    reports = [pod.progress for pod in stopping if pod.progress]
    last = max(reports, key=lambda report: report.saved, default=None)
    if not (last and status.attempt) or last.saved <= (status.saved_step or 0):
        return status
    progress = f"{last.done}/{last.total}"
    return status.but(
        saved_step=last.saved, step=last.done, done=last.done, total=last.total, progress=progress
    )


def _with_health(status: Status, job: ObservedJob, reports: list[Progress]) -> Status:
    slow = bad_nodes.straggler(job)
    status = status.but(straggler=slow.reason if slow else None)
    shares = next((report.gpu_time for report in reports if report.gpu_time), {})
    if "training" in shares:
        status = status.but(goodput=goodput(shares), training_share=round(shares["training"], 3))
    restart = max(
        (report.restart for report in reports if report.restart),
        key=lambda restart: restart.count,
        default=None,
    )
    if not restart:
        return status.but(restarts_in_place=0)
    # A gang restarts in place only for the first failure since its last checkpoint.
    has_saved = any(report.saved > restart.saved for report in reports)
    return status.but(
        restarts_in_place=restart.count, last_failure=restart.cause, failures=int(not has_saved)
    )


def describe(status: Status, job: ObservedJob | None, *, terminating: int, has_queue: bool) -> Status:
    stopping = f"Waiting for {counted(terminating, 'pod')} to stop"
    if status.stage is None:
        if status.phase is Phase.SUSPENDED and status.plan and status.plan.paused_at:
            return status.but(message=paused_message(status.plan.paused_at))
        if status.phase is Phase.SUSPENDED:
            return status.but(
                message=stopping if terminating else "Suspended; set spec.suspend to false to continue"
            )
        return status
    definition = STAGES[status.stage]
    phase = definition.phase
    message = definition.activity
    pods = [pod for pod in job.pods if not pod.deletion_deadline] if job else []
    started = any(pod.running or pod.outcome for pod in pods)
    can_work = started and definition.has_independent_pods
    under_way = status.time_left or any(pod.progress for pod in pods)  # A pod may miss one poll.
    blocked = next((pod for pod in pods if pod.blocked), None)
    waiting = Phase.QUEUED if definition.gpus else Phase.PENDING

    if job and job.suspended:
        why = f": {job.blocked}" if job.blocked else ""
        phase = Phase.QUEUED
        message = f"Waiting for the queue to admit it{why}"
    elif job and job.earlier_pods and len(pods) < job.size and not can_work:
        phase = Phase.QUEUED
        message = f"Waiting for {counted(len(job.earlier_pods), 'pod')} from before a preemption to stop"
    elif job and job.blocked and not can_work:
        phase = Phase.PENDING
        message = f"Job {job.name} cannot create its pods: {job.blocked}"
    elif blocked and not can_work:
        phase = waiting
        message = f"Pod {blocked.name} cannot start: {blocked.blocked}"
        if status.excluded_nodes and definition.gpus and not blocked.placed_at:
            message += f"; excluded as bad: {', '.join(status.excluded_nodes)}"
        if status.avoided_nodes and definition.gpus and not blocked.placed_at:
            cause = f", since {status.last_failure}" if status.last_failure else ""
            message += f"; it stays off {', '.join(status.avoided_nodes)} for now{cause}"
    elif any(pod.progress and pod.progress.restart and pod.progress.restart.is_under_way for pod in pods):
        phase = Phase.RESTARTING
        message = f"Restarting in place because {status.last_failure}"
    elif status.last_failure and not under_way:
        phase = Phase.RESTARTING
        message = f"Restarting because {status.last_failure}"
    elif terminating and not job:  # After training, that is only a preview's pod making way.
        phase = phase if phase is Phase.SAMPLING else Phase.RESTARTING
        message = stopping
    elif not job and has_queue and definition.gpus:
        phase = Phase.QUEUED
        message = "Waiting for the queue to admit it"
    elif job and not pods:
        message = f"Waiting for pods; if this lasts, see kubectl describe job {job.name}"
    elif not under_way and status.stage in {Stage.CAPTION, Stage.ENCODE, Stage.TRAIN}:
        message = "Loading the model" if started else "Starting pods"
    elif status.stage is Stage.TRAIN and status.saved_step:
        message = f"Training; step {status.saved_step} is saved"
    if phase is Phase.TRAINING and status.nodes:
        message += f"; on only {counted(status.nodes, 'node')} until it restarts"
    if phase is Phase.TRAINING and status.straggler:
        message += f"; {status.straggler}"
    if phase is Phase.TRAINING and (status.previews.note or "").startswith(WAITING):
        message += f"; {WAITING}"
    if phase in {Phase.TRAINING, Phase.SAMPLING} and status.warning:
        message += f"; {status.warning}"
    return status.but(phase=phase, message=message)
