import json
import os
import time

import pytest

from tests.harness.commands import vft
from vft.common.errors import UserError
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.runs.delete import Deletion
from vft_trainer.outputs.lease import Lease

pytestmark = pytest.mark.slow


@pytest.mark.release
def test_runs_are_listed_past_a_damaged_one_and_deleted_without_what_is_not_theirs(s3_job, s3):
    bucket = s3_job.output.url().removesuffix("/output")
    job = s3_job.but(
        train={"steps": 1},
        validation={"prompts": [{"text": "a"}], "rendering": {"steps": 1}},
        tracking={"tensorboard": True, "wandb": {"project": "boats", "offline": True}},
        storage={"cache": f"{bucket}/output/cache"},
    ).run()
    job.but(
        storage={"output": f"{bucket}/team/b"}, train={"from": {"run": job.output.url()}, "seed": 4}
    ).prepare()
    job.elsewhere("c").prepare()
    job.elsewhere("damaged").output.write(paths.RUN, b"{")
    there = ["--endpoint", s3.endpoint]
    listed = vft("list", bucket, *there)
    assert "output-damaged/run.json is damaged" in listed.stderr
    assert [line.split()[:3] for line in listed.stdout.splitlines()[1:]] == [
        ["output", "Succeeded", "1"],
        ["output-c", "Pending", "0"],
        ["team/b", "Pending", "0"],
        ["Unless", "shown:", "train.seed=0"],
    ]
    first, *_ = json.loads(vft("list", bucket, "--json", *there).stdout)["runs"]
    assert first["heldOutLoss"] == pytest.approx(job.json(paths.RESULT)["heldOut"]["loss"], rel=1e-3)
    assert first["settings"] == {"train.seed": "0", "train.from.run": "unset"}

    foreign = {"notes.txt", "exports/final/mine.safetensors", "samples/step-00000001/best.mp4"}
    for key in foreign:
        job.output.write(key, b"")
    before = {entry.key for entry in job.output.list()}
    asked = vft("delete", job.output.url(), *there, input="n\n")
    assert (asked.returncode, "checkpoints/" in asked.stdout) == (1, True)
    assert {entry.key for entry in job.output.list()} == before
    assert vft("delete", job.output.url(), *there, input="y\n").returncode == 0
    assert {entry.key for entry in job.output.list()} == foreign | {
        key for key in before if key.startswith("cache/")
    }
    assert job.elsewhere("c").output.present([paths.RUN])
    assert "holds no run" in vft("delete", job.output.url(), "--yes", *there).stderr


def test_a_run_is_live_until_it_says_otherwise_or_has_long_been_silent(job):
    def is_live(after):
        for entry in job.output.list():
            os.utime(job.output.local_path(entry.key), (time.time(), entry.modified - after))
        try:
            return not Deletion.of(job.output)
        except UserError as error:
            return "seems to be live" in str(error)

    job = job.but(train={"learningRate": 1e30}).prepare()
    assert (is_live(after=0), is_live(after=200)) == (True, False)
    job.refusal(Stage.TRAIN)
    assert not is_live(after=1)
    Lease(job.output, "a gang that loads its model").take()
    assert (is_live(after=200), is_live(after=2000)) == (True, False)
