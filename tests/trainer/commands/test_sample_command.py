"""`vft sample` with many prompts, with a run, and with what `vft merge` wrote."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.harness.stored_runs import command
from vft import client
from vft.runs import paths
from vft.runs.verdict import RunVerdict
from vft_trainer.commands import sample

pytestmark = pytest.mark.slow

QUICK = ("--steps", 1, "--guidance-scale", 1)


@pytest.fixture
def loads(monkeypatch, tmp_path):
    """Counts how often the model is loaded. The working folder is an empty one."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with mock.patch.object(sample, "Sampler", wraps=sample.Sampler) as spy:
        yield spy


def one(source, *options):
    """The pixels of one sample, before they are compressed."""
    with mock.patch.object(sample, "full_size", wraps=sample.full_size) as spy:
        assert command("sample", source, "a disc", *QUICK, *options) == "sample.mp4\n"
    return spy.call_args.args[0].frames.astype(float)


def distance(first, second):
    return np.abs(first - second).mean()


def test_a_grid_needs_one_load_and_all_input_is_checked_before_it(job, loads):
    output = job.but(train={"steps": 2}, checkpoints={"everySteps": 1}).run().output.url()
    Path("prompts.txt").write_bytes("\ufeff\r\n a disc \r\n".encode())
    grid = (
        "a square",
        "--prompt-file",
        "prompts.txt",
        "--seed",
        3,
        "--seed",
        4,
        "--strength",
        0.5,
        "--strength",
        1,
    )
    Path("mine-2-seed-4-strength-1.mp4").write_text("mine")
    Path("folder.mp4").mkdir()
    Path("latin.txt").write_bytes(b"caf\xe9")
    for arguments, words in [
        ((output, *grid, "-f", "mine.mp4"), "mine-2-seed-4-strength-1.mp4 exists and is not one of our"),
        ((output, "a", "-f", "folder.mp4"), "is not one of our samples"),
        ((output,), "there is no prompt"),
        ((output, "--prompt-file", "latin.txt"), "latin.txt is not UTF-8"),
        ((output, "a", "a [trigger]"), "has no data.triggerWord"),
        ((output, "a", "--step", 7), "--step takes 1, 2"),
        ((output, "a", "--shift", 5), "is for flow models"),
        ((output, "a", "--adapter", "absent.safetensors"), "absent.safetensors does not exist"),
        ((output, "a", "--adapter", "a.safetensors,strength=much"), "adapters[0].strength"),
        ((f"{output}/{paths.FINAL_EXPORT}", "a", "--step", 1), "is not a run's output"),
        ((".", "a"), "has no manifest.json"),
        (("absent/", "a"), "absent/ is no folder"),
    ]:
        assert words in command("sample", *arguments)
    assert loads.call_count == 0

    files = command("sample", output, *grid, *QUICK).split()
    assert loads.call_count == 1
    assert files == [
        f"sample-{number}-seed-{seed}-strength-{strength}.mp4"
        for number in (1, 2)
        for strength in (0.5, 1)
        for seed in (3, 4)
    ]
    assert len({Path(file).read_bytes() for file in files}) == 8
    last = one(f"{output}/{paths.FINAL_EXPORT}", "--seed", 4)
    assert Path("sample.mp4").read_bytes() == Path(files[-1]).read_bytes()
    assert distance(one(output, "--seed", 4, "--step", 1), last) > 0


@pytest.mark.parametrize("train", [{}, pytest.param({"textEncoder": {}}, marks=pytest.mark.release)], ids=str)
def test_a_lora_renders_alike_when_it_is_loaded_stacked_or_merged(job, loads, train):
    job = job.but(train={"steps": 1, "learningRate": 0.1} | train).run()
    command("fetch", job.output.url(), "lo,ra")
    base, loaded = (one("lo,ra", "--strength", strength) for strength in (0, 0.5))
    stacked = one("lo,ra", "--strength", 0, "--adapter", "lo,ra,strength=0.5")
    command("merge", "lo,ra", "merged", "--strength", 0.5)
    shutil.rmtree("lo,ra")
    Path("merged").rename("moved")
    assert max(distance(stacked, loaded), distance(one("moved"), loaded)) < distance(base, loaded) / 50
    assert "only a LoRA has" in command("sample", "moved", "a", "--strength", 1)
    assert "has merged weights" in command("publish", "./moved", "studio/harbour")
    Path("moved/transformer/config.json").write_text("{}")
    assert "does not match the checksum" in command("sample", "moved/transformer", "a")
    assert Path("moved/transformer/config.json").exists()


@pytest.mark.release
def test_the_recommended_step_has_the_recommended_strength(job, loads):
    output = job.but(train={"steps": 1, "learningRate": 0.1}).run().output
    output.write(paths.VERDICT, RunVerdict(recommended=1, strength=0.5, reason="").to_json())
    half, whole = (one(output.url(), "--strength", strength) for strength in (0.5, 1))
    assert distance(one(output.url(), "--step", "recommended"), half) == 0 < distance(half, whole)
    assert distance(one(output.url(), "--step", "recommended", "--strength", 1), whole) == 0


@pytest.mark.release
def test_someone_elses_loras_are_merged_expert_by_expert_and_sampled(job_for, loads):
    job = (
        job_for("Wan A14B high").but(model={"expert": "both"}, train={"steps": 2, "learningRate": 0.1}).run()
    )
    options = ("--frames", 5, "--height", 32, "--width", 32, "--steps", 4, "--shift", 5, "--sampler", "euler")
    samples = []
    for expert, folder in (("highNoise", "transformer"), ("lowNoise", "transformer_2")):
        shutil.copy(
            job.output.url(f"{paths.FINAL_EXPORT}/{paths.for_expert(paths.COMFYUI_LORA, folder)}"),
            "a.safetensors",
        )
        client.merge("a.safetensors", "merged", base=job.spec.model.source, expert=expert)
        samples.append(one("merged", *options))
    assert distance(*samples) > 0


@pytest.mark.release
def test_a_run_an_export_and_a_stacked_lora_may_be_in_s3(s3_job, s3, loads):
    output = s3_job.but(train={"steps": 1, "learningRate": 0.1}).run().output.url()
    export, endpoint = f"{output}/{paths.FINAL_EXPORT}", ("--endpoint", s3.endpoint)
    of_run = one(output, *endpoint)
    assert distance(one(export, *endpoint), of_run) == distance(one(str(s3_job.file())), of_run) == 0
    stacked = one(output, *endpoint, "--strength", 0, "--adapter", export)
    assert distance(stacked, of_run) < distance(one(output, *endpoint, "--strength", 0), of_run) / 50
    assert "holds no run" in command("sample", f"{output}-typo", "a", *endpoint)


def test_a_mistyped_folder_is_not_blamed_on_the_cluster(loads, monkeypatch):
    monkeypatch.setenv("PATH", str(Path.cwd()))  # It has no kubectl.
    assert "lroa is no folder, so it was taken for a run's name" in command("sample", "lroa", "a")
