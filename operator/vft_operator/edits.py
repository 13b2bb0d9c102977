"""Acts on an edit or a retry: both start at the scan, which judges the spec against the stored run."""

import hashlib
import json
from datetime import datetime

from vft.protocol.stages import Stage
from vft.protocol.status import ENDED, Phase, Previews, Status
from vft_operator.attempts import begin
from vft_operator.observed import Observed
from vft_operator.status_fields import without_time_left


def follow_spec(observed: Observed, now: datetime) -> Status:
    status = observed.status
    is_newer = observed.generation != status.observed_generation
    edited = is_newer and spec_digest(observed, status.phase) != status.observed_spec
    retried = observed.retry != status.observed_retry and status.phase in ENDED
    status = status.but(observed_generation=observed.generation, observed_retry=observed.retry)
    if not (edited or retried):
        return status
    status = without_time_left(status.judged(None)).but(
        phase=Phase.PENDING,
        plan=None,
        standing=None,
        failures=0,
        rescans=0,
        failed_placements=0,
        last_failure=None,
        not_before=None,
        export=None,
        warning=None,
        avoided_nodes=(),
        previews=Previews(jobs=status.previews.jobs),
        nodes=None,
        gang_sizes=(),
        grow_after=None,
    )
    if status.finished_at or not status.started_at:
        status = status.but(started_at=now, finished_at=None)
    if observed.spec.suspend:
        return status.but(phase=Phase.SUSPENDED, stage=None)
    return begin(status, Stage.SCAN).but(pool=None)


def spec_digest(observed: Observed, phase: Phase) -> str:
    """A hash of the fields whose change restarts the run. A new deadline continues one that has failed."""
    written = observed.spec.as_written()
    written.pop("ttlSecondsAfterFinished", None)
    if phase is not Phase.FAILED:
        written.pop("deadlineSeconds", None)
    text = observed.spec_problem or json.dumps(written, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
