"""TensorBoard and Weights & Biases, read back from the files that their own tools take."""

import json
import struct
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import urllib3
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

from tests.harness.processes import eventually, running
from vft.launch.machine import free_port
from vft.protocol.stages import Stage, Verdict
from vft.runs import history, paths
from vft.runs.history import StepMetrics
from vft.runs.run_record import load_run
from vft_trainer.tracking.dashboards import Dashboards

pytestmark = pytest.mark.slow


def records(content):
    """LevelDB's log format: pieces with a header of 7 bytes, in blocks of 32 KiB."""
    at, whole = 7, b""
    while at + 7 <= len(content):
        if (room := -at % 32768) in range(1, 7):
            at += room
        length, kind = struct.unpack_from("<HB", content, at + 4)
        whole, at = whole + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in {1, 4}:
            yield Record.FromString(whole)
            whole = b""


def test_both_get_one_run_with_every_step_once_and_the_samples(job):
    job = job.but(
        validation={"everySteps": 3, "prompts": [{"text": "a disc"}], "rendering": {"steps": 1}},
        tracking={"tensorboard": True, "wandb": {"project": "boats", "entity": "harbour", "offline": True}},
    )
    job.but(train={"steps": 3}).run()
    losses = [step.loss for step in history.load_metrics(job.run().output)]

    board = EventAccumulator(job.output.url(paths.TENSORBOARD)).Reload()
    assert [each.value for each in board.Scalars("loss")] == pytest.approx(losses[1:])
    assert [each.step for each in board.Scalars("fixedNoiseLoss/training")] == [0, 3, 6]
    assert [each.step for each in board.Images("samples/000") if each.encoded_image_string[:3] == b"GIF"] == [
        0,
        3,
        6,
    ]

    verdict = job.json(paths.VERDICT)
    motion = [one["scores"]["motion"] for one in (verdict["base"], *verdict["candidates"])]
    assert [event.value for event in board.Scalars("scores/motion")] == pytest.approx(motion)
    assert board.Tensors("verdict/text_summary")[-1].tensor_proto.string_val == [verdict["reason"].encode()]

    (file,) = (entry for entry in job.output.list(paths.WANDB) if entry.key.endswith(".wandb"))
    found = list(records(job.output.read(file.key)))
    run = next(record.run for record in found if record.HasField("run"))
    assert (run.run_id, run.project, run.entity) == (job.json(paths.RUN)["id"], "boats", "harbour")
    rows = [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in found
    ]
    assert [
        (row["step"], row.get("loss"))
        for row in rows
        if "step" in row and not row.keys() & {"sampleStep", "scoreStep"}
    ] == list(enumerate(losses))
    assert [row["scores/motion"] for row in rows if "scoreStep" in row] == motion
    samples = [row for row in rows if "sampleStep" in row]
    assert [row["sampleStep"] for row in samples] == [0, 3, 6]
    for row in samples:
        given = job.output.read(f"{file.key.rpartition('/')[0]}/files/{row['samples/000.path']}")
        assert given == job.output.read(f"{paths.samples(row['sampleStep'])}/000.mp4")
    sync = [sys.executable, "-m", "wandb", "sync", "--dry-run"]
    assert file.key in subprocess.check_output(
        sync, cwd=job.output.url(), stderr=subprocess.STDOUT, text=True
    )


@pytest.mark.parametrize("loader", ["--load_fast=false", "--load_fast=true"])
@pytest.mark.release
def test_a_running_tensorboard_follows_each_update_and_a_restart(job, tmp_path, loader):
    job = job.but(tracking={"tensorboard": True}).run(until=Stage.ENCODE)
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        f"--logdir={job.output.url(paths.TENSORBOARD)}",
        loader,
    ]

    def publish_and_see(dashboards, losses):
        now = datetime.now(UTC)
        dashboards.update(
            [StepMetrics(step=step, time=now, loss=loss) for step, loss in enumerate(losses, 1)]
        )
        url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=.&tag=loss"

        def shown():
            answer = urllib3.request("GET", url, retries=urllib3.Retry(20, backoff_factor=0.1, backoff_max=2))
            return answer.status == 200 and [loss for *_, loss in answer.json()]

        eventually(lambda: shown() == losses, seconds=60, explain=lambda: str(shown()))

    first, second = (Dashboards(load_run(job.output), job.output, tmp_path) for _ in range(2))
    with running([*command, "--host=127.0.0.1", f"--port={port}", "--reload_interval=1"], tmp_path / "log"):
        publish_and_see(first, [9])
        publish_and_see(first, [9, 8, 7])
        publish_and_see(second, [9, 6])
        publish_and_see(second, [9, 6, 5, 4])


def test_a_dashboard_that_cannot_be_reached_does_not_stop_the_run(job, caplog):
    job = job.but(tracking={"wandb": {"project": "boats", "baseUrl": "http://127.0.0.1:1"}}).run()
    assert job.stage(Stage.FINISH).verdict is Verdict.COMPLETE
    assert "Weights & Biases was not updated" in caplog.text
    assert job.json(paths.RESULT)["step"] == 6
