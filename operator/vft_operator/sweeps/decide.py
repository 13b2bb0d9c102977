"""A pure function from what is observed of a sweep to its next status, and the trials and Job to match.

The status is written before any of them is touched, so an operator that is killed in between finds the same
decision waiting for it.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from vft.common.errors import UserError
from vft.protocol import names, sweep_policy
from vft.protocol.status import StoreAddress
from vft.protocol.sweep_status import SWEEP_ENDED, SweepPhase, SweepStatus, TrialState
from vft.protocol.sweep_trials import Sweep
from vft_operator import webhook
from vft_operator.api import Body
from vft_operator.conditions import conditions_from
from vft_operator.config import Config
from vft_operator.observed import ObservedJob
from vft_operator.sweeps import recording, trials
from vft_operator.sweeps.observe import ObservedSweep

_POLL = timedelta(seconds=15)
_POLL_WHILE_RECORDING = timedelta(seconds=2)


@dataclass(frozen=True)
class SweepDecision:
    status: SweepStatus
    create: tuple[Body, ...] = ()
    """The trials that are missing."""
    update: tuple[Body, ...] = ()
    delete: tuple[Body, ...] = ()
    """Trials from before the sweep started anew."""
    create_job: Body | None = None
    delete_jobs: tuple[str, ...] = ()
    announce: bool = False
    """Whether to tell the webhook that the sweep has ended. The end is written to the status first."""
    again_in: timedelta | None = None


def decide_sweep(observed: ObservedSweep, config: Config, now: datetime) -> SweepDecision:
    job = _current_job(observed, observed.status)
    status = _follow_spec(observed, job)
    status = status.but(recording=recording.follow_job(status.recording, job, now))
    status, recordable = _advanced(observed, status, config, now)
    create_job = None
    is_recorded = True
    if recordable:
        status = status.but(recording=recording.with_next_job(recordable, status, now))
        job = _current_job(observed, status)
        if status.recording.writing and not job:
            create_job = recording.render_job(observed.body, recordable, status, config)
        news = recording.news_of(recordable, status)
        is_recorded = not status.recording.writing and status.recording.written == news
    if not is_recorded:
        status = _while_unrecorded(status, job)
    announce = observed.status.is_unannounced and status.phase is observed.status.phase
    status = status.but(is_unannounced=_is_unannounced(observed.status, status, config, now))
    wanted = [
        body
        for index in range(len(status.trials))
        if (body := trials.wanted_resource(observed, status, index))
    ]
    outdated = [trial.body for trial in observed.trials.values() if trial.definition != status.definition]
    is_busy = not is_recorded or any(trial.state is TrialState.RUNNING for trial in status.trials)
    is_recording = bool(recordable and status.recording.writing)
    return SweepDecision(
        status=with_conditions(status, now),
        create=tuple(body for body in wanted if body["metadata"]["name"] not in observed.trials),
        update=tuple(body for body in wanted if body["metadata"]["name"] in observed.trials),
        delete=tuple(outdated),
        create_job=create_job,
        delete_jobs=tuple(other.name for other in observed.jobs if other is not job),
        announce=announce and config.webhook_url is not None,
        again_in=_POLL_WHILE_RECORDING
        if is_recording
        else _POLL
        if is_busy or status.is_unannounced
        else None,
    )


def with_conditions(status: SweepStatus, now: datetime) -> SweepStatus:
    has_failed = status.phase is SweepPhase.FAILED
    endings = (SweepPhase.SUCCEEDED, SweepPhase.FAILED, SweepPhase.SUSPENDED)
    holding = {ending.value: status.phase is ending for ending in endings}
    holding |= {"Ready": not has_failed, "Stalled": has_failed}
    messages = {kind: status.message if holds else None for kind, holds in holding.items()}
    return status.but(conditions=conditions_from(messages, status, now))


def _is_unannounced(before: SweepStatus, status: SweepStatus, config: Config, now: datetime) -> bool:
    if not (config.webhook_url and status.phase in SWEEP_ENDED and status.finished_at):
        return False
    is_worth_trying = before.is_unannounced and now < status.finished_at + webhook.TRIED_FOR
    return status.phase is not before.phase or is_worth_trying


def _follow_spec(observed: ObservedSweep, job: ObservedJob | None) -> SweepStatus:
    """A retry restarts the failed trials. After it or an edit, a Job that failed or is stuck gets another."""
    status, metadata = observed.status, observed.body["metadata"]
    retry = metadata.get("annotations", {}).get(names.RETRY_ANNOTATION)
    if retry != status.observed_retry:
        status = sweep_policy.retried(status)
    elif metadata["generation"] == status.observed_generation:
        return status
    anew = status.recording.but(problem=None, is_refused=False, ended_at=None)
    return status.but(
        observed_generation=metadata["generation"],
        observed_retry=retry,
        recording=anew.but(writing=None) if _blocker(job) else anew,
    )


def _current_job(observed: ObservedSweep, status: SweepStatus) -> ObservedJob | None:
    name = recording.job_name(observed.name, status.recording)
    return next((job for job in observed.jobs if job.name == name), None)


def _advanced(
    observed: ObservedSweep, status: SweepStatus, config: Config, now: datetime
) -> tuple[SweepStatus, Sweep | None]:
    """The policy's next status, and the sweep unless a problem keeps it from being recorded."""
    reports = {
        trial.name: trials.report_of(trial, found)
        for trial in status.trials
        if (found := observed.trials.get(trial.name)) and found.definition == status.definition
    }
    if (sweep := observed.sweep) is None:
        return sweep_policy.halted(status, reports, observed.spec_problem or "", now), None
    problem = status.recording.problem if status.recording.is_refused else None
    try:
        placed, pool = config.place(sweep.spec.template, observed.namespace)
    except UserError as error:
        problem = f"template: {error}"
    else:
        address = StoreAddress.model_validate(placed.storage.to_dict())
        status = status.but(storage=address if pool.storage else None)
    status = sweep_policy.advance(sweep, status, reports, now, problem=problem)
    return status, None if problem or status.definition != sweep.definition else sweep


def _blocker(job: ObservedJob | None) -> str | None:
    return next(filter(None, [job.blocked, *(pod.blocked for pod in job.pods)]), None) if job else None


def _while_unrecorded(status: SweepStatus, job: ObservedJob | None) -> SweepStatus:
    """A sweep has not succeeded until sweep.json says so, since `vft fetch` goes by that."""
    problem = _blocker(job) or status.recording.problem
    if status.phase is SweepPhase.SUCCEEDED:
        status = status.but(phase=SweepPhase.RUNNING, message="The trials are done")
    elif not problem:
        return status
    why = f"sweep.json is not written: {problem}" if problem else "writing sweep.json"
    return status.but(message=f"{status.message}; {why}")
