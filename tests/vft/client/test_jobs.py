"""Jobs in Python, and what is refused before torch is imported."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.harness.specs import LEAST, manifest, spec_with
from tests.harness.tools import ROOT
from vft import client
from vft.launch.stop_request import StopRequest

_WITHOUT_TORCH = """
import atexit, sys
atexit.register(lambda: print(sorted({"torch", "vft_trainer", "numpy"} & sys.modules.keys())))
from vft.cli import main
main()
"""


def test_settings_keep_their_types_and_leave_the_job_as_it_was():
    job = client.new_job("harbour", spec_with(train={"seed": 7}))
    text = 'no: "é 🎬" # 1e-4'
    changed = job.with_settings(
        {"train.learningRate": 3e-5, "validation.prompts[0].text": text, "train.seed": None}
        | {"storage.output": Path("runs/10"), "metadata.name": "no"}
    )
    spec = changed.spec
    assert (spec.train.learning_rate, spec.validation.prompts[0].text) == (3e-5, text)
    assert (changed.name, spec.storage.output, "seed" in changed.as_yaml()) == ("no", "runs/10", False)
    assert (job.spec.train.seed, job.spec.train.learning_rate) == (7, None)


def test_a_wrong_setting_is_named():
    with pytest.raises(client.UserError, match=r"spec\.train\.stesp: unknown field"):
        client.new_job("harbour", LEAST).with_settings({"train.stesp": 3})
    with pytest.raises(client.UserError, match=r"metadata\.name: must be at most 48"):
        client.new_job("Harbour", LEAST)


def test_the_values_of_other_libraries_are_taken():
    job = client.new_job("harbour", spec_with(train={"steps": np.int64(5), "lora": {"rank": 4}}))
    settings = {"train.learningRate": np.float32(1e-4), "train.lora.targets": np.array(["to_q"])}
    train = job.with_settings(settings | {"train.fp8Matmul": np.False_}).spec.train
    assert (train.steps, train.learning_rate, list(train.lora.targets)) == (5, 1e-4, ["to_q"])
    assert client.new_job("other", LEAST).with_settings({"train": job.spec.train}).spec == job.spec


@pytest.mark.parametrize("text", ["a \u2028 b", "a\x85b\x7f", "a\n b", "\\u2028 🎬"])
def test_a_prompt_keeps_every_character(text):
    job = client.new_job("harbour", LEAST).with_settings({"validation.prompts[0].text": text})
    assert job.spec.validation.prompts[0].text == text


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("validation.prompts[0].text", b"ferry", "is of type bytes"),
        ("validation.prompts[0].text", float("nan"), "is nan"),
        ("validation.prompts", [{"text": object()}], r"prompts\[0\].text is of type object"),
        ("validation.prompts[3].text", "ferry", "the index is at most 0"),
        ("storage.output", Path("s3://runs") / "harbour", "give the URL as text"),
        ("train.steps", 0, "greater than"),
    ],
)
def test_a_wrong_value_is_refused_without_naming_an_option(path, value, words):
    with pytest.raises(client.UserError, match=words) as refusal:
        client.new_job("harbour", LEAST).with_settings({path: value})
    assert "--set" not in str(refusal.value)


@pytest.mark.parametrize("overrides", ["train.steps=3", {"train.steps": 3}])
def test_overrides_are_a_list(overrides):
    with pytest.raises(client.UserError, match="overrides is a list"):
        client.load_job("job.yaml", overrides)


@pytest.mark.parametrize(
    "options", [{"strength": float("nan")}, {"strength": float("inf")}, {"expert": "high"}]
)
def test_merging_refuses_a_wrong_option(options):
    with pytest.raises(client.UserError, match="must be"):
        client.merge("lora", "merged", **options)


def test_submitting_without_kubectl_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(client.UserError, match="kubectl is not installed"):
        client.submit(client.new_job("harbour", LEAST))


def test_a_run_can_be_started_outside_the_main_thread():
    def is_stopped():
        with StopRequest(None) as stop:
            return stop.is_set()

    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(is_stopped).result() is False


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *(
            ([name, "job.yaml"], "train.stesp: unknown field")
            for name in ("check", "prepare", "run", "doctor")
        ),
        (["sample", "lora", "a ferry", "--steps", "0"], "steps: Input should be greater"),
    ],
)
def test_a_wrong_job_is_refused_before_torch_is_imported(tmp_path, arguments, words):
    (tmp_path / "job.yaml").write_text(json.dumps(manifest(spec_with(train={"stesp": 3}))))
    done = subprocess.run(
        [sys.executable, "-c", _WITHOUT_TORCH, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "[]\n")
    assert done.stderr.startswith("error: ")
    assert words in done.stderr


@pytest.mark.slow
@pytest.mark.release
def test_a_source_tree_on_the_path_is_enough(tmp_path):
    """`-S` keeps Python from reading the files by which this checkout is installed."""
    sources = [ROOT, ROOT / "trainer_image", *(path for path in sys.path if path.endswith("-packages"))]
    done = subprocess.run(
        [sys.executable, "-S", "-m", "vft", "merge", "absent", "merged"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sources))},
        capture_output=True,
        text=True,
    )
    assert done.stderr.endswith("error: absent does not exist; name a LoRA's file, or an export's folder\n")
