"""A new run takes only an output that has none of its names."""

import pytest

from vft import paths
from vft.errors import UserError
from vft.store import open_store
from vft_trainer.outputs.free import refuse_unless_free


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
def test_a_run_does_not_adopt_the_files_of_one_whose_run_json_is_gone(job):
    job.prepare().output.delete(paths.RUN)
    before = set(job.output.list())
    assert "has files that a new run would overwrite" in job.but(data={"triggerWord": "zqx"}).refusal()
    assert set(job.output.list()) == before
