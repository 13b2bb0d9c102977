"""What release 0.1.0 stored, and what was written against it, works with today's code.

These tests use only commands and stored files. Do not change them to suit a change in the product.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
import safetensors.torch
import torch
from ruamel.yaml import YAML

from tests.compatibility import release
from tests.harness.commands import vft, warm_start
from tests.harness.kubelet import Kubelet
from tests.harness.processes import eventually, running
from tests.harness.tools import ROOT, programs

pytestmark = pytest.mark.slow

SEALED = ["cogvideox", "ltx", "wan", "wan-image-to-video", "qwen-image", "longcat-image", "modelscope"]


@pytest.fixture(scope="session")
def fixtures(tmp_path_factory):
    with tarfile.open(release.FIXTURES) as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("fixtures"), filter="data")
    return folder


@pytest.fixture
def resource(fixtures, s3):
    """The interrupted run, back in its bucket."""
    release.fill_bucket(s3, fixtures / "interrupted/bucket")
    return stored(fixtures, "vft", s3)


def stored(fixtures, kind, s3):
    """With the address of today's store."""
    storage = json.loads((fixtures / "interrupted/vft.json").read_text())["spec"]["storage"]
    text = (fixtures / f"interrupted/{kind}.json").read_text()
    return json.loads(text.replace(storage["endpoint"], s3.endpoint))


def assert_the_releases_weights(content, folder):
    expected = safetensors.torch.load_file(folder / "expected.safetensors")
    largest = max(tensor.abs().max() for name, tensor in expected.items() if "lora_B" in name)
    torch.testing.assert_close(safetensors.torch.load(content), expected, atol=1e-3 * largest, rtol=0)


def encoded(paths):
    """Cache entries, and the tally that any encode pod leaves."""
    return {
        path
        for path in map(str, paths)
        if any(part in path for part in ("/latents/", "/texts/", "/encoded/"))
    }


def succeed(*arguments, **options):
    done = vft(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", SEALED)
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


def helm_template(*values):
    options = [f"--values={file}" for file in values]
    chart = [ROOT / "charts/videofinetune", "--set=image.registry=registry.example.com/team"]
    return subprocess.check_output([programs() / "helm", "template", "vft", *chart, *options], text=True)


def test_the_examples_and_helm_values_are_accepted(fixtures, kube, tmp_path):
    jobs, pools = (sorted(fixtures.glob(f"examples/{folder}*.yaml")) for folder in ("", "pools/"))
    assert (len(jobs), len(pools)) == (9, 2)
    kube("apply", "--dry-run=server", "--validate=strict", "-f", fixtures / "examples")
    for job in jobs:
        (tmp_path / "job.yaml").write_text(job.read_text() + "  suspend: true\n")
        assert "spec.suspend is true" in vft("run", tmp_path / "job.yaml").stderr, job.name
    for values in ([], *([pool] for pool in pools)):
        kube(
            "apply",
            "--dry-run=client",
            "-f",
            "-",
            "-n",
            "default",
            given=helm_template(fixtures / "values.yaml", *values),
        )


@pytest.fixture
def released_image(tmp_path_factory):
    if not release.is_in_history():
        pytest.skip(f"needs commit {release.COMMIT}, which a shallow clone lacks")
    return {release.IMAGE: warm_start(release.check_out(tmp_path_factory.mktemp("release")))}


@pytest.fixture
def drive(fixtures, kube, released_image, tmp_path):
    """Runs today's operator, on the released Helm values, until the run has succeeded. Gives its stages."""

    def until_succeeded():
        values = tmp_path / "values.yaml"
        values.write_text(json.dumps({"image": {"tag": "newer"}, "namespaces": [kube.namespace]}))
        rendered = helm_template(fixtures / "values.yaml", values)
        (config,) = (
            each["data"] for each in YAML(typ="safe").load_all(rendered) if each["kind"] == "ConfigMap"
        )
        (tmp_path / "config.json").write_text(config["config.json"])
        operator = [sys.executable, "-m", "vft_operator", tmp_path / "config.json"]

        def has_ended():
            kubelet.sync()
            status = kube.get("vft", "harbour").get("status", {})
            return status.get("phase") in {"Succeeded", "Failed"} and status

        with (
            Kubelet(kube, tmp_path, released_image) as kubelet,
            running(operator, tmp_path / "log", env=os.environ | {"KUBECONFIG": str(kube.config)}),
        ):
            status = eventually(has_ended, seconds=300, explain=(tmp_path / "log").read_text)
        assert (status["phase"], status["failures"]) == ("Succeeded", 0), status
        return [stage for stage, _ in kubelet.started.values()]

    return until_succeeded


def test_an_upgraded_operator_takes_over_a_run_that_is_pinned_to_the_released_image(
    fixtures, resource, s3, kube, drive
):
    kube.apply(
        {key: resource[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": {"name": "harbour"}}
    )
    kube.patch("vft", "harbour", {"status": resource["status"]}, "--subresource=status")
    restored = kube.get("vft", "harbour")
    assert restored["status"] == resource["status"], "the CRD keeps every field"
    job = stored(fixtures, "job", s3)
    (owner,) = job["metadata"]["ownerReferences"]
    metadata = {key: job["metadata"][key] for key in ("name", "labels")}
    metadata["ownerReferences"] = [owner | {"uid": restored["metadata"]["uid"]}]
    del job["spec"]["selector"], job["status"]
    for label in ("controller-uid", "batch.kubernetes.io/controller-uid"):  # The API server gives new ones.
        del job["spec"]["template"]["metadata"]["labels"][label]
    kube.apply(job | {"metadata": metadata})

    assert drive() == ["train", "train", "sample", "finish"]
    assert_the_releases_weights(release.read(s3, f"output/{release.LORA}"), fixtures / "interrupted")


@pytest.mark.release
def test_the_released_image_takes_every_stages_task_from_todays_operator(fixtures, resource, s3, kube, drive):
    spec = resource["spec"]
    spec["compute"]["image"] = release.IMAGE
    spec["storage"] |= {name: f"s3://{release.BUCKET}/new-{name}" for name in ("output", "cache")}
    kube.apply(
        {key: resource[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": {"name": "harbour"}}
    )
    assert drive() == ["scan", "encode", "seal", "train", "train", "sample", "finish"]
    assert_the_releases_weights(release.read(s3, f"new-output/{release.LORA}"), fixtures / "interrupted")
