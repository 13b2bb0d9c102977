"""`vft run` renders samples beside the gang, on a GPU that it leaves."""

import os
import signal
import subprocess

import pytest

from tests.harness.commands import VFT, warm_start
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.processes import eventually
from vft.runs import paths
from vft.runs.verdict import load_verdict

pytestmark = [pytest.mark.slow, pytest.mark.release]


def test_samples_and_a_verdict_come_before_training_ends(job):
    job = job.but(
        compute={"gpusPerNode": 1},
        train={"steps": 100_000, "globalBatchSize": 1, "compile": "never"},
        validation={"everySteps": 30, "prompts": [{"text": "a disc"}], "rendering": {"steps": 1}},
    )
    env = os.environ | warm_start(Machine(gpus=2).environment())
    with subprocess.Popen([*VFT, "run", job.file()], env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: (verdict := load_verdict(job.output)) and verdict.candidates, seconds=200)
        finally:
            process.send_signal(signal.SIGINT)
            _, said = process.communicate(timeout=60)
    assert job.output.present([f"{paths.samples(30)}/000.mp4"])
    assert not job.output.present([f"{paths.FINAL_EXPORT}/{paths.MANIFEST}"])
    assert "stopped on request" in said.splitlines()[-1]
    assert "Warning" not in said
