"""The Jobs that write a sweep's sweep.json, since the operator never touches S3. One runs at a time."""

import json
from datetime import datetime, timedelta

from vft.protocol import names
from vft.protocol.stages import Stage, Verdict
from vft.protocol.status import Status
from vft.protocol.sweep_request import RecordRequest
from vft.protocol.sweep_status import Recording, SweepPhase, SweepStatus
from vft.protocol.sweep_trials import Sweep, digest
from vft.spec.model import Tracking
from vft_operator.api import Body
from vft_operator.config import Config
from vft_operator.job_outcome import job_outcome, startup_timeout
from vft_operator.observed import ObservedJob
from vft_operator.render import render_stage

_PAUSE = timedelta(minutes=1)
_STARTUP_SECONDS = 1800


def job_name(sweep: str, recording: Recording) -> str:
    return names.job_name(sweep, "record", recording.jobs)


def news_of(sweep: Sweep, status: SweepStatus) -> str:
    """A digest of what is worth a Job. The hours of running trials are not."""
    trials = [(trial.state, trial.step, trial.held_out_loss) for trial in status.trials]
    return digest([status.phase, status.definition, sweep.spec.budget_gpu_hours, len(sweep.trials), trials])


def follow_job(recording: Recording, job: ObservedJob | None, now: datetime) -> Recording:
    outcome = job and (job_outcome(job, now) or startup_timeout(job, _STARTUP_SECONDS, now))
    if not (recording.writing and outcome):
        return recording
    ended = recording.but(writing=None, ended_at=now)
    if outcome.verdict is Verdict.COMPLETE:
        return ended.but(written=recording.writing, problem=None)
    return ended.but(written=None, problem=outcome.message, is_refused=outcome.verdict is Verdict.REFUSED)


def with_next_job(sweep: Sweep, status: SweepStatus, now: datetime) -> Recording:
    """Names a new Job if there are news, and they are urgent or the last Job ended long enough ago."""
    recording, news = status.recording, news_of(sweep, status)
    if recording.writing or recording.written == news:
        return recording
    is_urgent = status.phase is not SweepPhase.RUNNING or status.leader != recording.leader
    if recording.ended_at and now < recording.ended_at + _PAUSE and (recording.problem or not is_urgent):
        return recording
    return recording.but(jobs=recording.jobs + 1, writing=news, leader=status.leader)


def render_job(body: Body, sweep: Sweep, status: SweepStatus, config: Config) -> Body:
    """A CPU stage's Job with another command. It has no run's label, since a run may have the same name."""
    template = sweep.spec.template.but(tracking=Tracking())  # It has no use for their Secrets.
    job = render_stage(
        job_name(sweep.name, status.recording), Stage.FINISH, body, template, Status(), config, {}
    )
    pod = job["spec"]["template"]
    for labels in (job["metadata"]["labels"], pod["metadata"]["labels"]):
        labels[names.SWEEP_LABEL] = labels.pop(names.RUN_LABEL)
    annotations = pod["metadata"]["annotations"]
    own = {"name": sweep.name, "sweep": sweep.spec, "status": status, "signingKey": None}
    request = RecordRequest.model_validate(json.loads(annotations[names.REQUEST_ANNOTATION]) | own)
    annotations[names.REQUEST_ANNOTATION] = request.model_dump_json()
    (container,) = (one for one in pod["spec"]["containers"] if one["name"] == names.CONTAINER)
    container["command"] = ["python", "-m", "vft_trainer.stages.record_sweep", *container["command"][-2:]]
    return job
