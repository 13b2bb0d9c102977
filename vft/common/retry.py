"""Retries requests to a service that is unavailable."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from vft.common.errors import Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENT_SECONDS = 600
BRIEF_SECONDS = 20


def retried(request: Callable[[], T], *, service: str, patient: bool, longest_pause: float = 4) -> T:
    """Repeats a request until it succeeds or the time is over.

    The time counts from the first failure, since a request may have made progress for long before that.
    """
    first_failure: float | None = None

    def is_over(state: tenacity.RetryCallState) -> bool:
        nonlocal first_failure
        if first_failure is None and state.outcome:
            first_failure = time.monotonic()
            log.warning("Waiting for %s: %s", service, state.outcome.exception())
        return time.monotonic() - (first_failure or 0) >= (PATIENT_SECONDS if patient else BRIEF_SECONDS)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        stop=is_over,
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=longest_pause),
        reraise=True,
    )(request)
