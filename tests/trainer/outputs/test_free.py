"""A new run takes only an output that has none of its names."""

import pytest

from tests.harness.kept_logs import keep_log
from vft.common.errors import UserError
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths
from vft.store import open_store
from vft_trainer.outputs.free import refuse_unless_free
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.worker import run_stage


@pytest.mark.parametrize(
    "key",
    [
        "metrics.jsonl",
        "report.html",
        "exports/final/pytorch_lora_weights.safetensors",
        "exports/final/README.md",
        "checkpoints/step-00000005/manifest.json",
        "dataset/samples.parquet",
        "dataset/report.json",
        "samples/step-00000000/000.mp4",
        "tensorboard/events.out.tfevents.1",
    ],
)
def test_a_name_that_a_run_would_write_is_refused(tmp_path, key):
    output = open_store(str(tmp_path))
    for other in ("notes.txt", "checkpoints/epoch-1.pt", "dataset/a.mp4", "exports/mine.safetensors"):
        output.write(other, b"a user's")
    refuse_unless_free(output)
    output.write(key, b"another trainer's")
    with pytest.raises(UserError, match=key):
        refuse_unless_free(output)


@pytest.mark.slow
def test_a_scan_may_keep_its_log_only_in_an_output_that_it_may_change(job, clips):
    def scan(job):
        pod = Pod(job.request(Stage.SCAN), 0)
        return run_stage(pod).verdict, pod.mailbox.may_keep_log()

    job = job.but(train={"steps": 1}, storage={"output": str(clips / "output")})
    job.output.write(paths.METRICS, b"another trainer's")
    assert scan(job) == (Verdict.REFUSED, False)
    job.output.delete(paths.METRICS)
    (clips / "broken.mp4").touch()
    assert scan(job) == (Verdict.REFUSED, True), "the output is free, and gets the report of why"
    (clips / "broken.mp4").unlink()
    keep_log(job.output, "scan-1", 0, start=2, end=1, verdict=Verdict.REFUSED)
    passed_over = job.run().json(paths.DATASET_REPORT)["passedOver"]
    assert all(files.get("ours") for files in passed_over), "logs are no part of the footage"
    assert scan(job.but(train={"seed": 1})) == (Verdict.REFUSED, False), "it holds a different run"
    assert scan(job) == (Verdict.COMPLETE, False), "a finished run is left as it is"
    assert scan(job.but(train={"steps": 2})) == (Verdict.COMPLETE, True)


@pytest.mark.slow
def test_a_run_does_not_adopt_the_files_of_one_whose_run_json_is_gone(job):
    job.prepare().output.delete(paths.RUN)
    before = set(job.output.list())
    assert "has files that a new run would overwrite" in job.but(data={"triggerWord": "zqx"}).refusal()
    assert set(job.output.list()) == before
