"""The notebook of docs/python.md, and the client's functions that open models."""

import json
import os

import pytest
from ruamel.yaml import YAML

from tests.harness.commands import warm_start
from tests.harness.footage import plain, write_clip
from tests.harness.guides import blocks
from vft import client
from vft.spec.resolved import overlay

pytestmark = pytest.mark.slow


@pytest.mark.release
def test_the_notebook_trains_forks_and_fetches(toy_model, tmp_path, monkeypatch, capsys):
    job = YAML(typ="safe").load(blocks("iterating.md", "yaml")[0])
    toy = {
        "model": {"source": str(toy_model())},
        "compute": {"gpusPerNode": 0},
        "validation": {"prompts": None},
    }
    (tmp_path / "job.yaml").write_text(json.dumps(overlay(job, {"spec": toy})))
    for number in range(5):
        clip = write_clip(tmp_path / f"clips/{number}.mp4", plain((30 * number, 0, 0)))
        clip.with_suffix(".txt").write_text("red")
    monkeypatch.chdir(tmp_path)
    for name, value in warm_start().items():
        monkeypatch.setenv(name, value)

    exec(blocks("python.md", "python")[0], notebook := {})

    printed = capsys.readouterr().out.splitlines()
    assert (printed[0], printed[-1], len(printed)) == ("5 clips are used", "Step 8 is in lora", 5)
    assert list(notebook["curve"]) == [0, 2, 4]
    assert printed[3].startswith("slower Succeeded 8 ")
    (parent,) = json.loads((tmp_path / "runs/slower/run.json").read_text())["lineage"]
    assert parent["step"] == min((2, 4), key=notebook["curve"].get)
    assert any("step" in line for line in notebook["second"].log(stage=client.Stage.TRAIN))

    assert client.sample("lora", "red", rendering={"steps": 1})[0].stat().st_size
    (merged,) = client.merge("lora", "merged")
    assert merged.class_name == "diffusers.CogVideoXTransformer3DModel"
    assert (merged.folder / "config.json").exists()
    assert capsys.readouterr().out == ""


def test_a_check_returns_its_refusal_and_leaves_the_process_as_it_was(job, clips, monkeypatch, capsys):
    for name in ("OMP_NUM_THREADS", "DS_ACCELERATOR"):
        monkeypatch.delenv(name)
    (clips / "broken.mp4").write_bytes(b"no video")
    (clips / "broken.txt").write_text("nothing")
    before = dict(os.environ), os.getcwd()  # noqa: PTH109
    result = client.check(job.file())
    assert (result.report.dataset.rejected, result.sheet) == (1, None)
    assert "maxRejectedPercent" in result.refusal
    assert {"OMP_NUM_THREADS", "DS_ACCELERATOR"}.isdisjoint(os.environ)
    assert (os.environ.items() >= before[0].items(), os.getcwd()) == (True, before[1])  # noqa: PTH109
    assert capsys.readouterr().out == ""
