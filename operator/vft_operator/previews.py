"""The Jobs of one-GPU pods that render validation samples while the gang trains.

One exists only while the gang is under way, so it never takes a GPU that the gang is waiting for. Whatever
it leaves undone falls to the next one, or to the sample stage after training.
"""

from datetime import datetime

from vft.protocol import names
from vft.protocol.stages import Verdict
from vft.protocol.status import Previews, Status
from vft_operator import bad_nodes
from vft_operator.job_outcome import job_outcome, startup_timeout
from vft_operator.observed import Observed, ObservedJob
from vft_operator.recommendation import with_recommendation

WAITING = "samples wait for a free GPU, or for the end of training"


def current_preview(observed: Observed, status: Status) -> ObservedJob | None:
    name = status.previews.active and names.preview_name(observed.name, status.previews.jobs)
    return next((job for job in observed.jobs if job.name == name), None)


def follow_previews(observed: Observed, status: Status, gang: ObservedJob | None, now: datetime) -> Status:
    previews = status.previews
    if not (observed.spec.validation.prompts and gang and gang.is_training):
        return status.but(previews=Previews(jobs=previews.jobs))
    offers = [pod.progress.to_sample for pod in gang.pods if pod.progress]
    previews = previews.but(
        due=max((step for step in [previews.due, *offers] if step is not None), default=None)
    )
    if job := current_preview(observed, status):
        status = with_recommendation(status, job)
        previews = _follow(previews, job, observed.spec.compute.startup_timeout_seconds, now)
        if (outcome := job_outcome(job, now)) and (node := bad_nodes.suspect(job, outcome)):
            status = bad_nodes.with_suspect(status, node, outcome)
    if not previews.active and previews.due != previews.taken:
        previews = previews.but(active=True, jobs=previews.jobs + 1, taken=previews.due)
    return status.but(previews=previews)


def _follow(previews: Previews, job: ObservedJob, timeout: int, now: datetime) -> Previews:
    outcome = job_outcome(job, now) or startup_timeout(job, timeout, now)
    if outcome is None:
        placed = any(pod.placed_at for pod in job.pods)
        waiting = f"{WAITING}: {job.blocked}" if job.blocked else WAITING
        return previews.but(note=f"rendering up to step {previews.taken}" if placed else waiting)
    if outcome.verdict is not Verdict.COMPLETE:
        return previews.but(active=False, note=f"{job.name} failed: {outcome.message}")
    warning = next((pod.progress.warning for pod in job.pods if pod.progress and pod.progress.warning), None)
    return previews.but(active=False, note=warning or f"rendered up to step {previews.taken}")
