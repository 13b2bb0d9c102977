"""What the tests of every release do and assert. Like them, it uses only commands and stored files."""

import json
import subprocess

import safetensors.torch
import torch

from tests.harness.commands import vft
from tests.harness.tools import ROOT, programs


def stored(fixtures, kind, s3):
    """With the address of today's store."""
    storage = json.loads((fixtures / "interrupted/vft.json").read_text())["spec"]["storage"]
    text = (fixtures / f"interrupted/{kind}.json").read_text()
    return json.loads(text.replace(storage["endpoint"], s3.endpoint))


def assert_the_releases_weights(content, folder, name="expected.safetensors"):
    expected = safetensors.torch.load_file(folder / name)
    largest = max(tensor.abs().max() for key, tensor in expected.items() if "lora_B" in key)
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


def helm_template(*values):
    options = [f"--values={file}" for file in values]
    chart = [ROOT / "charts/videofinetune", "--set=image.registry=registry.example.com/team"]
    return subprocess.check_output([programs() / "helm", "template", "vft", *chart, *options], text=True)


def assert_examples_and_values_are_accepted(fixtures, kube, tmp_path, *, counts):
    """`counts` are those of the release's example jobs and of its example pools."""
    jobs, pools = (sorted(fixtures.glob(f"examples/{folder}*.yaml")) for folder in ("", "pools/"))
    assert (len(jobs), len(pools)) == counts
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


def create(kube, resource):
    kube.apply(
        {key: resource[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": {"name": "harbour"}}
    )


def restore_status(kube, resource):
    """Gives the resource as the API server has it again."""
    create(kube, resource)
    kube.patch("vft", "harbour", {"status": resource["status"]}, "--subresource=status")
    restored = kube.get("vft", "harbour")
    assert restored["status"] == resource["status"], "the CRD keeps every field"
    return restored


def restore_train_job(kube, job, restored):
    (owner,) = job["metadata"]["ownerReferences"]
    metadata = {key: job["metadata"][key] for key in ("name", "labels")}
    metadata["ownerReferences"] = [owner | {"uid": restored["metadata"]["uid"]}]
    del job["spec"]["selector"], job["status"]
    for label in ("controller-uid", "batch.kubernetes.io/controller-uid"):  # The API server gives new ones.
        del job["spec"]["template"]["metadata"]["labels"][label]
    kube.apply(job | {"metadata": metadata})
