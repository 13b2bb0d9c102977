"""What the first release stored, and what was written against it, works with today's code.

These tests use only commands and stored files. Do not change them to suit a change in the product.

That release's order of examples has been corrected, so a run that goes on under today's code does not end
with its weights. One that keeps the release's image does.
"""

import json
import shutil

import pyarrow.parquet
import pytest
import safetensors.torch
import torch

from tests.compatibility import release
from tests.compatibility.checks import (
    assert_examples_and_values_are_accepted,
    assert_the_releases_weights,
    create,
    encoded,
    restore_status,
    restore_train_job,
    stored,
    succeed,
)
from tests.harness.commands import vft
from tests.harness.tiers import quick_only

pytestmark = [pytest.mark.slow, pytest.mark.promise]

SEALED = ["cogvideox", "ltx", "wan", "wan-image-to-video", "qwen-image", "longcat-image", "modelscope"]
WITH_OTHER_ENTRIES = {"cogvideox", "longcat-image"}
"""A new run of the one has first frames with noise, and of the other captions with other positions."""


@pytest.fixture(scope="module")
def released():
    return release.FIRST


@pytest.mark.parametrize("name", quick_only(SEALED, ["cogvideox", "wan-image-to-video", "longcat-image"]))
def test_a_sealed_run_encodes_nothing_and_trains_as_a_new_run_does(fixtures, tmp_path, name):
    folder = shutil.copytree(fixtures / "sealed" / name, tmp_path / name)
    before = encoded(folder.rglob("*"))
    succeed("run", folder / "job.yaml")
    assert encoded(folder.rglob("*")) == before != set()
    assert recipe_of(folder / "output")["hasPlainCaptions"]
    if name not in WITH_OTHER_ENTRIES:
        targets = json.loads((folder / "output/run.json").read_text())["spec"]["train"]["lora"]["targets"]
        succeed("run", folder / "job.yaml", "--set=storage.output=new", f"--set=train.lora.targets={targets}")
        old, new = (
            safetensors.torch.load_file(folder / output / release.LORA) for output in ("output", "new")
        )
        torch.testing.assert_close(old, new, atol=0, rtol=0)
        assert encoded(folder.rglob("*")) == before


def recipe_of(output):
    return json.loads((output / "exports/final/manifest.json").read_text())["recipe"]


@pytest.mark.release
def test_a_run_that_counts_in_epochs_keeps_its_length(fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "sealed/cogvideox", tmp_path / "run")
    trained = pyarrow.parquet.read_table(folder / "output/dataset/samples.parquet").num_rows - 1
    run = json.loads((folder / "output/run.json").read_text())
    run["spec"]["train"]["globalBatchSize"] = batch = trained + 1  # The release filled up each epoch's batch.
    (folder / "output/run.json").write_text(json.dumps(run))
    settings = ["train.steps=null", f"train.epochs={batch}", f"train.globalBatchSize={batch}"]
    succeed("run", folder / "job.yaml", *(f"--set={setting}" for setting in settings))
    assert json.loads((folder / "output/result.json").read_text())["step"] == batch


@pytest.mark.release
def test_a_fork_has_todays_recipe(fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "sealed/longcat-image", tmp_path / "run")
    succeed("run", folder / "job.yaml", "--set=train.steps=1")
    succeed("run", folder / "job.yaml", "--set=train.from.run=output", "--set=storage.output=fork")
    assert not recipe_of(folder / "fork")["hasPlainCaptions"]


@pytest.mark.release
def test_a_checkpoint_gives_the_releases_export_of_its_step(fixtures, resource, s3, tmp_path):
    del resource["spec"]["validation"]["prompts"]
    (job := tmp_path / "job.yaml").write_text(json.dumps(resource))
    succeed(
        "run",
        job,
        f"--set=storage.output=s3://{release.BUCKET}/fork",
        "--set=train.steps=10",
        f"--set=train.from={{run: 's3://{release.BUCKET}/output', step: 10}}",
    )
    exported = fixtures / "interrupted/bucket/output/exports/step-00000010"
    assert_the_releases_weights(
        release.read(s3, f"fork/{release.LORA}"), exported, "pytorch_lora_weights.safetensors"
    )


def test_an_interrupted_run_goes_on_and_notes_what_was_corrected(fixtures, resource, s3, tmp_path):
    job, before = tmp_path / "job.yaml", encoded(release.keys(s3))
    job.write_text(json.dumps(resource))
    earlier = release.read(s3, "output/metrics.jsonl").splitlines()
    saved = int(
        max((fixtures / "interrupted/bucket/output/checkpoints").iterdir()).name.removeprefix("step-")
    )
    succeed("status", job)
    succeed("report", job, tmp_path / "report.html")
    succeed("cache", job)
    succeed("fetch", job, tmp_path / "early", "--step", 10)
    succeed("sample", tmp_path / "early", "a disc", "--steps", 1, "--endpoint", s3.endpoint, cwd=tmp_path)

    done = vft("run", job)
    assert (done.returncode, done.stderr.count("an upgrade corrects this run")) == (0, 1), done.stderr
    *_, corrected = json.loads(release.read(s3, "output/run.json"))["history"]
    assert (corrected["fromStep"], len(corrected["corrections"])) == (saved + 1, 2)
    assert encoded(release.keys(s3)) == before != set()
    steps = [json.loads(line) for line in release.read(s3, "output/metrics.jsonl").splitlines()]
    assert [step["step"] for step in steps] == list(range(41))
    assert steps[10]["time"] == json.loads(earlier[10])["time"], "it did not start over"


def test_the_examples_and_helm_values_are_accepted(fixtures, kube, tmp_path):
    assert_examples_and_values_are_accepted(fixtures, kube, tmp_path, counts=(9, 2))


def test_an_upgraded_operator_takes_over_a_run_that_is_pinned_to_the_released_image(
    fixtures, resource, s3, kube, drive
):
    restore_train_job(kube, stored(fixtures, "job", s3), restore_status(kube, resource))
    assert drive() == ["train", "train", "sample", "finish"]
    assert_the_releases_weights(release.read(s3, f"output/{release.LORA}"), fixtures / "interrupted")


@pytest.mark.release
def test_the_released_image_takes_every_stages_task_from_todays_operator(fixtures, resource, s3, kube, drive):
    spec = resource["spec"]
    spec["compute"]["image"] = release.IMAGE
    spec["storage"] |= {name: f"s3://{release.BUCKET}/new-{name}" for name in ("output", "cache")}
    create(kube, resource)
    assert drive() == ["scan", "encode", "seal", "train", "train", "sample", "finish"]
    assert_the_releases_weights(release.read(s3, f"new-output/{release.LORA}"), fixtures / "interrupted")
