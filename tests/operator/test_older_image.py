"""A run keeps its trainer image, which may not know a field that the CRD has gained since."""

import json
import os
import subprocess
import sys

import pytest

from tests.compatibility import release
from tests.harness.specs import spec_with
from vft.protocol.stages import Verdict
from vft_operator.pod_reports import outcome_of

_LOG_BYTES = 2048
"""What a kubelet takes of the log when a container leaves no termination message."""


@pytest.mark.parametrize("image", [release.FIRST, release.SECOND, None], ids=["first", "second", "today's"])
def test_a_newer_field_fails_the_run_with_a_sentence(image, tmp_path):
    if image and not image.is_in_history():
        pytest.skip("a shallow clone lacks the release")
    request = {"stage": "scan", "spec": spec_with(train={"warp": 9}), "scratch": str(tmp_path)}
    (tmp_path / "task.json").write_text(json.dumps(request))
    (message := tmp_path / "message").touch()
    env = os.environ | {"JOB_COMPLETION_INDEX": "0"} | (image.check_out(tmp_path / "image") if image else {})
    command = [sys.executable, "-m", "vft_trainer.supervisor", tmp_path / "task.json", message]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    outcome = outcome_of(
        {"exitCode": done.returncode, "message": message.read_text() or done.stderr[-_LOG_BYTES:]}
    )
    assert outcome.verdict is Verdict.REFUSED
    assert outcome.message.startswith(
        "the run's trainer image is from an earlier release, which does not know spec.train.warp;"
    )
