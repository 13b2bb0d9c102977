"""docs/iterating.md, command by command."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.harness.commands import warm_start
from tests.harness.footage import plain, write_clip
from tests.harness.tools import ROOT, programs
from vft.spec.resolved import overlay

pytestmark = pytest.mark.slow


@pytest.mark.release
def test_from_a_first_run_to_a_fork_of_the_best(toy_model, tmp_path, kube):
    guide = re.sub(r"(?i)(steps(=|: )\d)00", r"\1", (ROOT / "docs/iterating.md").read_text())
    toy = {
        "model": {"source": str(toy_model())},
        "compute": {"gpusPerNode": 0},
        "validation": {"rendering": {"steps": 1}},
    }
    job = overlay(YAML(typ="safe").load(re.search("```yaml(.*?)```", guide, re.DOTALL)[1]), {"spec": toy})
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    for number, folder in enumerate(["clips"] * 5 + ["more-clips"] * 3):
        write_clip(tmp_path / folder / f"{number}.mp4", plain((30 * number, 0, 0))).with_suffix(
            ".txt"
        ).write_text("red")
    path = os.pathsep.join([str(Path(sys.executable).parent), str(programs()), os.environ["PATH"]])
    env = os.environ | warm_start() | {"PATH": path, "KUBECONFIG": str(kube.config)}

    def follow(commands):
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", commands], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def result(name):
        return json.loads((tmp_path / "runs" / name / "result.json").read_text())

    first, sweep, fork, on_a_cluster = re.findall("```sh(.*?)```", guide, re.DOTALL)
    assert "3 trained on and 2 held out" in follow(first)
    assert re.search(r"rate-3e-4 +Succeeded +4 +[\d.]+ +[\d.]+ +train.learningRate=0.0003\n", follow(sweep))
    assert (tmp_path / "compare.html").read_text().count("<video") == 9
    assert [result(name)["latentsEncoded"] for name in ("first", "rate-3e-5", "rate-1e-3")] == [5, 0, 0]
    follow(fork)
    assert (result("grown")["step"], result("grown")["latentsEncoded"]) == (8, 3)
    assert (tmp_path / "lora/pytorch_lora_weights.safetensors").exists()
    assert not list((tmp_path / "runs/rate-1e-3").iterdir())

    (tmp_path / "job.yaml").write_text(
        json.dumps(overlay(job, {"spec": {"data": {"source": "s3://footage/"}}}))
    )
    follow(on_a_cluster.replace("kubectl", f"kubectl -n {kube.namespace}"))
    assert {each["spec"]["train"]["learningRate"] for each in kube.get("vft")["items"]} == {3e-5, 3e-4, 1e-3}
