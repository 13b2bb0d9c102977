"""Carries the verdict on a run's samples from its pods into its status."""

from vft.protocol.status import Status
from vft_operator.observed import ObservedJob


def with_recommendation(status: Status, job: ObservedJob) -> Status:
    """Sampling pods judge at different times, and the one that has seen the newest step counts."""
    reports = (pod.progress.recommendation for pod in job.pods if pod.progress)
    newest = max(filter(None, reports), key=lambda report: report.newest, default=None)
    return status.judged(newest) if newest else status
