"""What the second release stored, and what was written against it, works with today's code.

These tests use only commands and stored files. Do not change them to suit a change in the product.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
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
from tests.harness.footage import frames_of
from tests.harness.tiers import quick_only

pytestmark = [pytest.mark.slow, pytest.mark.promise]

IN_FOLDERS = ["fork", "experts", "footage", "hunyuan-video", "qwen-image"]
AS_IN_THE_RELEASE = {
    "fork": ["--set=train.schedule.decaySteps=4"],
    "experts": ["--set=train.timesteps.shift=3"],
}
"""What has been corrected, and now has to be asked for: a longer fork's rate, and an expert's shift."""
EXAMPLE_LIST = "dataset/samples.parquet"


@pytest.fixture(scope="module")
def released():
    return release.SECOND


def made_from_clips(folder):
    """When each cache entry, analysis and generated caption was written, and each tally of a pod's work."""
    files = [file for file in folder.rglob("*") if file.is_file()]
    prepared = [
        file for file in files if {"analyses", "captions"} & {*file.parts} or file.match("dataset/to-*")
    ]
    return {file: file.stat().st_mtime_ns for file in files if file in prepared or encoded([file])}


def examples(content):
    """What the release's list says of each example. Later releases may add columns."""
    columns = ["start", "latent_key", "caption", "text_key", "crop", "held_out", "measured"]
    return pyarrow.parquet.read_table(io.BytesIO(content), columns=columns).to_pylist()


def saved_metrics_of(output):
    """The metrics in the newest checkpoint. A run that is only sealed has none."""
    files = sorted(output.glob("checkpoints/*/*/metrics.jsonl"))
    return files[-1].read_bytes() if files else b""


def assert_it_went_on(metrics, earlier, *, steps):
    """The steps up to the checkpoint still have the times at which the release took them."""
    now, before = ([json.loads(line) for line in content.splitlines()] for content in (metrics, earlier))
    assert [step["step"] for step in now] == list(range(steps + 1))
    assert [step["time"] for step in now[: len(before)]] == [step["time"] for step in before]


@pytest.mark.parametrize("name", quick_only(IN_FOLDERS, ["fork", "experts"]))
def test_a_run_ends_with_the_releases_weights_and_makes_nothing_again(fixtures, tmp_path, name):
    folder = shutil.copytree(fixtures / name, tmp_path / name)
    before = made_from_clips(folder)
    saved_metrics = saved_metrics_of(folder / "output")
    succeed("run", folder / "job.yaml", *AS_IN_THE_RELEASE.get(name, []))

    expected = sorted(folder.glob("expected*.safetensors"))
    assert len(expected) == (2 if name == "experts" else 1)
    for file in expected:
        exported = folder / "output/exports/final" / file.name.replace("expected", "pytorch_lora_weights")
        assert_the_releases_weights(exported.read_bytes(), folder, file.name)
    assert made_from_clips(folder) == before != {}
    steps = json.loads((folder / "job.yaml").read_text())["spec"]["train"]["steps"]
    assert_it_went_on((folder / "output/metrics.jsonl").read_bytes(), saved_metrics, steps=steps)


@pytest.mark.release
def test_a_fork_that_is_longer_than_its_parents_decay_is_corrected_and_notes_it(fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "fork", tmp_path / "fork")
    succeed("run", folder / "job.yaml")
    *_, corrected = json.loads((folder / "output/run.json").read_text())["history"]
    assert (corrected["fromStep"], len(corrected["corrections"])) == (5, 1)
    assert json.loads((folder / "output/metrics.jsonl").read_text().splitlines()[5])["learningRate"] == 0.05


@pytest.mark.release
def test_of_two_experts_only_the_high_noise_one_is_corrected_and_the_run_notes_it(fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "experts", tmp_path / "experts")
    succeed("run", folder / "job.yaml")
    *_, corrected = json.loads((folder / "output/run.json").read_text())["history"]
    assert corrected["corrections"] == ["the high-noise expert's noise levels have a shift of 12"]
    (low,) = folder.glob("expected*low*.safetensors")
    exported = folder / "output/exports/final" / low.name.replace("expected", "pytorch_lora_weights")
    assert_the_releases_weights(exported.read_bytes(), folder, low.name)


@pytest.mark.release
def test_a_fork_that_was_not_sealed_yet_holds_out_what_its_stored_split_says(fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "fork", tmp_path / "fork")
    example_list = folder / "output" / EXAMPLE_LIST
    sealed_by_the_release = examples(example_list.read_bytes())
    example_list.unlink()
    succeed("run", folder / "job.yaml")
    assert examples(example_list.read_bytes()) == sealed_by_the_release


def test_a_new_run_on_raw_footage_finds_shots_anew_and_takes_the_rest_from_the_cache(fixtures, tmp_path):
    folder = shutil.copytree(fixtures / "footage", tmp_path / "footage")
    before = made_from_clips(folder)
    assert {"analyses", "captions", "latents", "texts"} <= {part for file in before for part in file.parts}
    succeed("run", folder / "job.yaml", "--set", "storage.output=./new", "--set", "train.steps=1")
    after = made_from_clips(folder)
    assert before.items() <= after.items()
    in_cache = [file for file in after.keys() - before.keys() if not file.is_relative_to(folder / "new")]
    assert [file.parent.name for file in in_cache] == ["analyses"] * 2, "one for each film"
    new, old = (examples((folder / output / EXAMPLE_LIST).read_bytes()) for output in ("new", "output"))
    assert new == old


def test_an_interrupted_run_with_sets_masks_and_an_ema_goes_on_and_notes_that_masks_count_in_full(
    fixtures, resource, s3, tmp_path
):
    job, before = tmp_path / "job.yaml", encoded(release.keys(s3))
    job.write_text(json.dumps(resource))
    saved_metrics = saved_metrics_of(fixtures / "interrupted/bucket/output")
    succeed("status", job)
    succeed("report", job, tmp_path / "report.html")
    succeed("cache", job)
    succeed("fetch", job, tmp_path / "early", "--step", 10)

    succeed("run", job)
    *_, corrected = json.loads(release.read(s3, "output/run.json"))["history"]
    assert corrected["corrections"] == ["an example with a loss mask counts as much as one without"]
    early, expected, final = (
        torch.cat([tensor.flatten() for _, tensor in sorted(safetensors.torch.load(content).items())])
        for content in (
            (tmp_path / "early" / Path(release.LORA).name).read_bytes(),
            (fixtures / "interrupted/expected.safetensors").read_bytes(),
            release.read(s3, f"output/{release.LORA}"),
        )
    )
    assert 0 < torch.dist(final, expected) < 0.1 * torch.dist(early, expected)
    assert encoded(release.keys(s3)) == before != set()
    assert_it_went_on(release.read(s3, "output/metrics.jsonl"), saved_metrics, steps=40)


def test_an_export_renders_the_releases_sample(fixtures, s3, tmp_path):
    release.fill_bucket(s3, fixtures / "interrupted/bucket")  # It has the export's base model.
    options = ["--steps", 2, "--strength", 8, "--endpoint", s3.endpoint]
    succeed("sample", fixtures / "export", "zqx a disc", *options, cwd=tmp_path)
    difference = frames_of(tmp_path / "sample.mp4") - frames_of(fixtures / "export.mp4").astype(int)
    assert np.abs(difference).mean() < 3, "without its LoRA, the sample is 9.6 levels off"


def test_the_crd_keeps_every_field_of_the_resources_status(fixtures, s3, kube):
    restored = restore_status(kube, stored(fixtures, "vft", s3))
    assert (restored["status"]["stage"], restored["status"]["trainerImage"]) == ("train", release.IMAGE)


@pytest.mark.release
def test_the_examples_and_helm_values_are_accepted(fixtures, kube, tmp_path):
    assert_examples_and_values_are_accepted(fixtures, kube, tmp_path, counts=(20, 3))


@pytest.mark.release
def test_an_upgraded_operator_takes_over_a_run_that_is_pinned_to_the_released_image(
    fixtures, resource, s3, kube, drive
):
    restore_train_job(kube, stored(fixtures, "job", s3), restore_status(kube, resource))
    assert drive() == ["train", "train", "sample", "finish"]
    assert_the_releases_weights(release.read(s3, f"output/{release.LORA}"), fixtures / "interrupted")


@pytest.mark.release
def test_the_released_image_takes_every_stages_task_from_todays_operator(fixtures, resource, s3, kube, drive):
    for name in ("clips", "captioner"):
        s3.put_folder(fixtures / "footage" / name, f"s3://{release.BUCKET}/footage/{name}")
    spec = resource["spec"]
    spec["compute"]["image"] = release.IMAGE
    spec["data"] = json.loads((fixtures / "footage/job.yaml").read_text())["spec"]["data"]
    spec["data"]["source"] = f"s3://{release.BUCKET}/footage/clips"
    spec["data"]["captioner"]["source"] = f"s3://{release.BUCKET}/footage/captioner"
    del spec["data"]["textTokens"]
    spec["storage"] |= {name: f"s3://{release.BUCKET}/new-{name}" for name in ("output", "cache")}
    create(kube, resource)
    assert set(drive()) == {"scan", "analyze", "caption", "encode", "seal", "train", "sample", "finish"}
    assert f"new-output/{release.LORA}" in release.keys(s3)
