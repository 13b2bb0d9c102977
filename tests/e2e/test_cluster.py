"""The chart, both images and the operator, on real kubelets."""

import json
import os

import diffusers
import pytest
from ruamel.yaml import YAML

from tests.harness.commands import vft
from tests.harness.runs import output_of, phase_is, pods, status_when
from tests.harness.s3 import CREDENTIALS
from tests.harness.specs import manifest
from tests.harness.tools import ROOT, programs
from vft.runs import paths, record_files
from vft.spec.resolved import overlay
from vft_trainer.checkpoints.retention import committed_steps

pytestmark = pytest.mark.e2e


def test_from_apply_to_a_lora_that_the_stock_pipeline_loads(kube, spec, toy_model, tmp_path):
    validation = {"everySteps": 250, "prompts": [{"text": "a $(HOME) disc"}], "rendering": {"steps": 2}}
    spec = overlay(spec, {"train": {"zero": {"offload": "optimizer"}}, "validation": validation})
    env = os.environ | {"KUBECONFIG": str(kube.config), "PATH": f"{programs()}:{os.environ['PATH']}"}

    def command(*arguments):
        done = vft(*arguments, "-n", kube.namespace, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    kube.apply(manifest(spec))
    status_when(kube, lambda status: status.get("phase") == "Training" and "timeLeft" in status)
    address = pods(kube, "train")[0]["metadata"]["name"] + ":8080"
    metrics = kube("get", "--raw", f"/api/v1/namespaces/{kube.namespace}/pods/{address}/proxy/metrics")
    assert 'vft_stage_total{stage="train"} 500.0' in metrics
    header, row = (line.split() for line in kube("get", "vft").splitlines())
    shown = dict(zip(header, row, strict=False))
    assert shown["PROGRESS"].endswith("/500")
    assert float(shown["LOSS"]) > 0
    assert (float(shown["HELD-OUT"]) > 0, "(train)" in row) == (True, True)
    assert "Training on 2 ranks" in command("logs", "harbour")
    status_when(kube, lambda status: status["previews"].get("note", "").startswith("rendering up to step"))

    assert command("status", "harbour", "--watch").splitlines()[-1].startswith("Succeeded   500/500")
    kube("wait", "--for=condition=Succeeded", "vft/harbour")
    events = kube.get("events", "--field-selector=involvedObject.kind=VideoFinetune")["items"]
    phases = [
        event["reason"] for event in sorted(events, key=lambda e: int(e["metadata"]["resourceVersion"]))
    ]
    assert phases == ["Scanning", "Encoding", "Training", "Sampling", "Succeeded"]
    assert len({pod["spec"]["nodeName"] for pod in pods(kube, "train")}) == 2
    assert "Using optimizer: DeepSpeed's CPU Adam" in kube("logs", pods(kube, "train")[0]["metadata"]["name"])
    output = output_of(spec)
    assert kube.get("vft", "harbour")["status"]["network"].endswith("GB/s over gloo")
    assert committed_steps(output) == [400, 500]
    assert record_files.committed(output, paths.SAMPLES) == [0, 250, 500]
    assert output.read(paths.REPORT).count(b"<video") == 3
    result = json.loads(output.read(paths.RESULT))
    assert (result["step"], result["latentsEncoded"], result["textsEncoded"]) == (500, 2, 2)
    said = kube("get", "vft,events", "-o", "json") + kube("logs", "-l", "videofinetune.dev/run", "--tail=-1")
    everything = said.encode() + b"".join(output.read(entry.key) for entry in output.list())
    assert not any(secret.encode() in everything for secret in CREDENTIALS.values())

    command("fetch", "harbour", tmp_path / "lora")
    pipeline = diffusers.CogVideoXPipeline.from_pretrained(toy_model())
    pipeline.load_lora_weights(tmp_path / "lora")
    adapters = [p for name, p in pipeline.transformer.named_parameters() if "lora_B" in name]
    assert len(adapters) == 8
    assert all(adapter.abs().max() > 0 for adapter in adapters)


def test_a_missing_bucket_fails_in_the_scan_with_one_sentence(kube, spec):
    kube.apply(
        manifest(overlay(spec, {"data": {"source": "s3://no-such/$(HOME)"}, "compute": {"gpusPerNode": 1}}))
    )
    message = status_when(kube, phase_is("Failed"))["message"]
    assert message == "cannot list s3://no-such/$(HOME): the bucket no-such does not exist"
    assert [job["metadata"]["name"] for job in kube.get("jobs")["items"]] == ["harbour-scan-1"]
    assert "Traceback" not in kube("logs", "job/harbour-scan-1")


def test_the_operator_has_no_torch_and_no_right_to_secrets(kube):
    assert "torch" not in kube("exec", "deployment/vft-operator", "--", "pip", "list")
    account = f"--as=system:serviceaccount:{kube.namespace}:vft-operator"
    assert kube.attempt("auth", "can-i", "get", "secrets", account).stdout == "no\n"


def test_helm_test_runs_the_doctor_on_a_pool(kube):
    said = kube("test", "vft", "--filter=name=vft-doctor-cpu", "--logs", "--timeout=10m", program="helm")
    assert "the very weights of the other run" in said
    assert ", 0 failed, " in said
    fabric = kube.attempt("logs", "--selector=job-name=vft-doctor-cpu", "--tail=-1", "--ignore-errors").stdout
    kube("delete", "job", "vft-doctor-cpu")  # Other tests list the namespace's Jobs.
    assert "all-reduce between 2 CPU ranks on 2 nodes" in fabric


def test_a_missing_secret_shows_in_the_status(kube, spec):
    kube.apply(manifest(overlay(spec, {"storage": {"secretName": "forgotten"}})))
    status = status_when(kube, lambda status: 'secret "forgotten" not found' in status.get("message", ""))
    assert status["phase"] == "Pending"


def test_a_pod_that_was_promised_a_gpu_and_has_none_fails(kube, spec):
    def advertise(count):
        for node in kube.get("nodes")["items"]:
            change = {"status": {"capacity": {"nvidia.com/gpu": count}}}
            kube.patch("node", node["metadata"]["name"], change, "--subresource=status")

    if any("nvidia.com/gpu" in node["status"]["capacity"] for node in kube.get("nodes")["items"]):
        pytest.skip("this cluster has real GPUs")
    kube.apply(manifest(overlay(spec, {"compute": {"nodes": 1, "gpusPerNode": 1}})))
    assert "Insufficient nvidia.com/gpu" in status_when(kube, phase_is("Queued"))["message"]
    advertise("1")
    try:
        assert "asked for 1 GPU and sees 0" in status_when(kube, phase_is("Failed"))["message"]
    finally:
        advertise(None)


def test_from_uncut_films_without_captions_to_a_lora(kube, spec, s3, films, toy_captioner):
    bucket = spec["storage"]["output"].removesuffix("/output")
    example = YAML(typ="safe").load(ROOT / "examples/wan-2.1-raw-footage-lora.yaml")["spec"]["data"]
    captioner = {"source": s3.put_folder(toy_captioner, f"{bucket}/captioner"), "frames": 2, "maxTokens": 16}
    toy = {
        "source": s3.put_folder(films, f"{bucket}/films"),
        "resolutions": [40],
        "frames": [9],
        "captioner": captioner,
    }
    spec = overlay(spec, {"data": example | toy, "train": {"steps": 4}})
    kube.apply(manifest(spec))
    for phase in ("Analyzing", "Captioning", "Succeeded"):
        status_when(kube, phase_is(phase))
    result = json.loads(output_of(spec).read(paths.RESULT))
    assert (result["step"], result["latentsEncoded"]) == (4, 12)
