"""TensorBoard and Weights & Biases, read back from the files that their own tools take."""

import json
import struct

import pytest
from tensorboardX.proto.event_pb2 import Event
from wandb.proto.wandb_internal_pb2 import Record

from vft import history, paths
from vft.stages import Stage, Verdict

pytestmark = pytest.mark.slow


def events(content):
    while content:
        (length,) = struct.unpack_from("<Q", content)
        yield Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]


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

    (file,) = job.output.list(paths.TENSORBOARD)
    values = [
        (event.step, value) for event in events(job.output.read(file.key)) for value in event.summary.value
    ]
    assert [value.simple_value for _, value in values if value.tag == "loss"] == pytest.approx(losses[1:])
    assert [step for step, value in values if value.tag == "fixedNoiseLoss/training"] == [0, 3, 6]
    assert [step for step, value in values if value.image.encoded_image_string[:3] == b"GIF"] == [0, 3, 6]

    (file,) = (entry for entry in job.output.list(paths.WANDB) if entry.key.endswith(".wandb"))
    found = list(records(job.output.read(file.key)))
    run = next(record.run for record in found if record.HasField("run"))
    assert (run.run_id, run.project, run.entity) == (job.json(paths.RUN)["id"], "boats", "harbour")
    rows = [
        {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for record in found
    ]
    assert [
        (row["step"], row.get("loss")) for row in rows if "step" in row and "sampleStep" not in row
    ] == list(enumerate(losses))
    samples = [row for row in rows if "sampleStep" in row]
    assert [row["sampleStep"] for row in samples] == [0, 3, 6]
    assert all(job.output.stat(f"{paths.WANDB}/files/{row['samples/000.path']}").size for row in samples)


def test_a_dashboard_that_cannot_be_reached_does_not_stop_the_run(job, caplog):
    job = job.but(tracking={"wandb": {"project": "boats", "baseUrl": "http://127.0.0.1:1"}}).run()
    assert job.stage(Stage.FINISH).verdict is Verdict.COMPLETE
    assert "Weights & Biases was not updated" in caplog.text
    assert job.json(paths.RESULT)["step"] == 6
