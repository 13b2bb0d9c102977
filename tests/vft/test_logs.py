"""Which pod `vft logs` reads."""

from datetime import UTC, datetime

import pytest

from vft import names
from vft.cluster import pod_to_read
from vft.errors import UserError
from vft.stages import Outcome, Verdict
from vft.status import Phase, Status


def pod(job, index, verdict=None, second=0):
    stage = job.partition("-")[0].replace("preview", "sample")
    labels = {
        "batch.kubernetes.io/job-name": f"a-1-{job}",
        "batch.kubernetes.io/job-completion-index": str(index),
    }
    state = {"running": {}}
    if verdict:
        message = Outcome(verdict=verdict, at=datetime.fromtimestamp(second, UTC)).model_dump_json()
        state = {"terminated": {"exitCode": verdict.exit_code, "message": message}}
    return {
        "metadata": {"name": f"{job}-{index}", "labels": labels | {names.STAGE_LABEL: stage}},
        "status": {"containerStatuses": [{"name": names.CONTAINER, "state": state}]},
    }


PODS = [
    pod("scan-1", 0, Verdict.COMPLETE),
    pod("train-9", 0, Verdict.PEER_LOST),
    pod("train-9", 1, Verdict.CRASHED, 5),
    pod("train-9", 2, Verdict.CRASHED, 3),
    pod("preview-40", 0, Verdict.CRASHED),
    pod("train-10", 1),
    pod("train-10", 0),
]


@pytest.mark.parametrize(
    ("phase", "failed", "expected"),
    [
        (Phase.TRAINING, False, "train-10-0"),
        (Phase.TRAINING, True, "train-9-2"),
        (Phase.RESTARTING, False, "train-9-2"),
    ],
)
def test_the_current_stage_or_the_first_failure(phase, failed, expected):
    assert pod_to_read("a-1", Status(phase=phase), PODS, failed=failed) == expected


def test_with_no_pod_it_says_why():
    with pytest.raises(UserError, match="has no pod; it is Queued: no room"):
        pod_to_read("a-1", Status(phase=Phase.QUEUED, message="no room"), [], failed=False)
