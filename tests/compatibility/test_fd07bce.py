"""What the first release stored, and what was written against it, works with today's code.

These tests use only commands and stored files. Do not change them to suit a change in the product.
"""

import json
import shutil

import pytest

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
from tests.harness.tiers import quick_only

pytestmark = pytest.mark.slow

SEALED = ["cogvideox", "ltx", "wan", "wan-image-to-video", "qwen-image", "longcat-image", "modelscope"]


@pytest.fixture(scope="module")
def released():
    return release.FIRST


@pytest.mark.parametrize(
    "name", quick_only(SEALED, ["cogvideox", "wan-image-to-video", "qwen-image", "longcat-image"])
)
def test_a_sealed_run_trains_to_the_releases_weights_and_encodes_nothing(fixtures, tmp_path, name):
    folder = shutil.copytree(fixtures / "sealed" / name, tmp_path / name)
    before = encoded(folder.rglob("*"))
    succeed("run", folder / "job.yaml")
    assert_the_releases_weights((folder / "output" / release.LORA).read_bytes(), folder)
    assert encoded(folder.rglob("*")) == before != set()


def test_an_interrupted_run_continues_to_the_releases_weights(fixtures, resource, s3, tmp_path):
    job, before = tmp_path / "job.yaml", encoded(release.keys(s3))
    job.write_text(json.dumps(resource))
    earlier = release.read(s3, "output/metrics.jsonl").splitlines()
    succeed("status", job)
    succeed("report", job, tmp_path / "report.html")
    succeed("cache", job)
    succeed("fetch", job, tmp_path / "early", "--step", 10)
    succeed("sample", tmp_path / "early", "a disc", "--steps", 1, "--endpoint", s3.endpoint, cwd=tmp_path)

    succeed("run", job)
    assert_the_releases_weights(release.read(s3, f"output/{release.LORA}"), fixtures / "interrupted")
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
