"""docs/guides/large-dataset.md, as a member of the team that team-install.md has set up."""

import json
import re

import pytest
from ruamel.yaml import YAML

from tests.harness.footage import plain, write_clip
from tests.harness.processes import eventually
from tests.harness.runs import phase_is
from tests.harness.tools import ROOT
from vft.spec.resolved import overlay

pytestmark = pytest.mark.release

PAGE = "large-dataset.md"
WAN = "Wan-AI/Wan2.1-T2V-14B-Diffusers"
FOR_A_TOY = {
    "data": {"resolutions": [32], "frames": [9]},
    "train": {"globalBatchSize": 2, "lora": {"rank": 4}, "precision": "fp32"},
    "compute": {"nodes": 2},
    "validation": {"rendering": {"steps": 2}},
}


def write_sample(folder):
    """A hundred clips of Wan's own size, one of them empty, in a table that starts as the guide's does."""
    frames = plain((40, 90, 160), frames=82, height=480, width=832)
    first = write_clip(
        folder / "clips/00000.mp4", frames, rate=16, caption=None, options={"preset": "ultrafast"}
    )
    content = first.read_bytes()
    for number in range(1, 100):  # A box of padding makes each another file.
        (folder / f"clips/{number:05}.mp4").write_bytes(content + b"\0\0\0\x09free" + bytes([number]))
    (folder / "clips/00042.mp4").write_bytes(b"")
    (table,) = re.findall("```csv\n(.*?)```", (ROOT / "docs/guides" / PAGE).read_text(), re.DOTALL)
    further = "".join(f"clips/{number:05}.mp4,A boat at anchor\n" for number in range(2, 100))
    (folder / "metadata.csv").write_text(table + further)
    return folder


def test_from_a_table_of_clips_through_a_preemption_and_a_resize_to_weights(
    installed, models, hub, toy_model, tmp_path
):
    kube, kueue, s3 = installed.kube, installed.kueue, installed.s3
    s3.put_folder(write_sample(tmp_path / "sample"), "s3://footage/harbour")
    models.serve_released_configuration()
    replacements = {"https://s3.example.com": s3.endpoint, "compute.nodes=2": "compute.nodes=1"}

    with installed.members_guide(PAGE, tmp_path, replacements) as guide:
        guide.skip("video,caption", because="the sample's table starts with it")
        guide.follow(until="kubectl apply -f job.yaml")

        hub.push(WAN, toy_model())
        yaml, job = YAML(typ="safe"), tmp_path / "job.yaml"
        yaml.dump(overlay(yaml.load(job), {"spec": FOR_A_TOY}), job)
        with guide.running("kubectl apply -f job.yaml"):
            guide.follow(until="vft status harbour\n", any_numbers=True)

        quota, kueue.gpus = kueue.gpus, 0
        installed.status_when(phase_is("Queued"))
        eventually(lambda: not kube.get("pods", "--selector=videofinetune.dev/stage=train")["items"])
        guide.follow(until="suspend=true", any_numbers=True)
        preempted = kube.get("vft", "harbour")["status"]
        assert preempted["savedStep"] == preempted["step"] > 0
        assert "Time left" not in guide.printed("vft status harbour\n")
        kueue.gpus = quota
        installed.status_when(lambda status: status["step"] > preempted["step"])

        guide.follow(until="compute.nodes=")
        installed.status_when(phase_is("Suspended"))
        guide.follow(until="vft cache")
        metrics = s3.client().get_object(Bucket="runs", Key="harbour/metrics.jsonl")["Body"].iter_lines()
        assert [json.loads(line)["step"] for line in metrics] == list(range(2501))
        gangs = s3.client().list_objects_v2(Bucket="runs", Prefix="harbour/attempts/")["Contents"]
        attempts = [
            json.load(s3.client().get_object(Bucket="runs", Key=gang["Key"])["Body"]) for gang in gangs
        ]
        attempts.sort(key=lambda attempt: attempt["firstStep"])
        assert [attempt["ranks"] for attempt in attempts] == [2, 2, 1]
        assert sum(attempt["lastStep"] - attempt["firstStep"] for attempt in attempts) == 2500, "none twice"
        guide.follow(any_numbers=True)

    assert s3.client().list_objects_v2(Bucket="runs", Prefix="harbour/")["KeyCount"] == 0
    assert (tmp_path / "lora/pytorch_lora_weights.safetensors").exists()
