"""docs/guides/second-run.md"""

import json
import os

import pytest

from tests.harness.character_footage import write_videos
from tests.harness.guides import Guide
from tests.harness.tools import programs

pytestmark = [pytest.mark.slow, pytest.mark.release]

FOR_THE_TOY = {
    "source: clips/": "source: clips/\n    resolutions: [32]\n    frames: [9]\n  compute: {gpusPerNode: 0}",
    "steps: 400": "steps: 4",
    "everySteps: 200": "everySteps: 2\n    rendering: {steps: 1}",
    "train.steps=800": "train.steps=8",
}


def test_from_a_first_run_to_a_fork_of_the_best(models, here, kube):
    models.serve_toy()
    write_videos(here / "clips", range(20), frames=9, subject="a sailor")
    write_videos(here / "more-clips", range(20, 26), frames=9, subject="a sailor")
    replacements = FOR_THE_TOY | {"kubectl apply": f"kubectl -n {kube.namespace} apply"}
    env = {"PATH": os.pathsep.join([str(programs()), os.environ["PATH"]]), "KUBECONFIG": str(kube.config)}

    def result(name):
        return json.loads((here / "runs" / name / "result.json").read_text())

    with Guide("second-run.md", here, replacements=replacements, env=env) as guide:
        guide.follow(until="vft delete", any_numbers=True)
        runs = "first", "rate-3e-5", "rate-3e-4", "grown"
        assert [result(name)["latentsEncoded"] for name in runs] == [20, 0, 0, 6]
        guide.follow(until="kubectl", any_numbers=True)
        guide.follow()

    assert (here / "compare.html").read_text().count("<video") == 9
    assert result("grown")["step"] == 8
    assert (here / "lora/pytorch_lora_weights.safetensors").exists()
    assert not list((here / "runs/rate-3e-5").iterdir())
    assert {job["spec"]["train"]["learningRate"] for job in kube.get("vft")["items"]} == {3e-5, 3e-4}
