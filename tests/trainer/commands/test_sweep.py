"""Sweeps on this machine, as a user runs them."""

import json
import os
import subprocess

import pytest
import safetensors.torch
import torch

from tests.harness.commands import VFT, vft, warm_start
from tests.harness.footage import frames_of
from tests.harness.processes import eventually
from tests.harness.sweeps import TOY_STEPS, best_of_the_full_grid, toy_sweep, write_sweep
from vft import client
from vft.runs import paths, record_files
from vft.runs.results import EncodeStats
from vft.runs.sweep_record import find_sweep

pytestmark = pytest.mark.release

TWO = {"train.learningRate": {"values": [1e-3, 1e-2]}}


def succeeds(*arguments):
    done = vft(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def started(file):
    return subprocess.Popen([*VFT, "run", file], env=os.environ | warm_start())


def has_a_leader(job):
    return (record := find_sweep(job.output)) and record.winner


def test_nine_trials_find_the_full_grids_winner_in_half_its_steps_though_the_sweep_is_killed(job, tmp_path):
    manifest = toy_sweep(job.settings)
    file = write_sweep(tmp_path, manifest)
    with started(file) as process:
        eventually(lambda: has_a_leader(job), seconds=200)
        process.kill()
    print(succeeds("run", file))

    record = job.json(paths.SWEEP)
    best, alone = best_of_the_full_grid(job, manifest)
    assert (record["winner"], len(record["trials"])) == (best, 9)
    assert sum(trial["step"] for trial in record["trials"]) <= 9 * TOY_STEPS / 2
    folders = [job.output.within(trial["name"]) for trial in record["trials"]]
    encoded = [
        stats for one in folders for stats in record_files.load_all(one, paths.ENCODE_STATS, EncodeStats)
    ]
    assert [stats.latents_encoded for stats in encoded] == [2]

    succeeds("fetch", file, tmp_path / "lora")
    fetched = safetensors.torch.load_file(tmp_path / "lora" / paths.LORA_WEIGHTS)
    torch.testing.assert_close(fetched, alone.weights(), rtol=0, atol=0)
    assert f"Leader      {best}" in succeeds("status", file)

    page = client.compare([file], tmp_path / "compare.html").file.read_text()
    assert all(trial["name"] in page for trial in record["trials"])
    assert "holds the sweep harbour" in job.refusal()

    job.output.write(f"{best}/notes.txt", b"mine")
    succeeds("delete", file, "--yes")
    assert [entry.key for entry in job.output.list()] == [f"{best}/notes.txt"]


def test_a_budget_that_runs_out_leaves_a_result_and_a_higher_one_continues(job, tmp_path):
    file = write_sweep(tmp_path, toy_sweep(job.settings, parameters=TWO, halving=None, budgetGpuHours=1e-5))
    assert "raise budgetGpuHours" in succeeds("run", file)
    sweep = client.open_run(file)
    (trial,) = sweep.sweep().trials
    assert 0 < sweep.fetch(tmp_path / "early").step == trial.step < TOY_STEPS

    succeeds("run", file, "--set", "budgetGpuHours=1")
    assert [trial.step for trial in sweep.sweep().trials] == [TOY_STEPS] * 2
    assert sweep.metrics()[-1].held_out.loss == min(trial.held_out_loss for trial in sweep.sweep().trials)

    edited = vft("run", file, "--set", "template.train.warmupSteps=3")
    assert (edited.returncode, "undo the change" in edited.stderr) == (1, True)
    assert sweep.wait().phase is client.Phase.SUCCEEDED


def test_a_trial_that_diverges_loses_and_a_stopped_sweep_goes_on(job, clips, tmp_path):
    job = job.but(
        storage={"output": str(clips / "sweep")}
    )  # No scan may take sweep.json for a table of clips.
    rates = {"train.learningRate": {"values": [1e-3, 1e-2, 1e30]}}
    file = write_sweep(tmp_path, toy_sweep(job.settings, parameters=rates, halving={"firstStep": 6}))
    with started(file) as process:
        eventually(lambda: has_a_leader(job), seconds=200)
        process.terminate()
    assert (process.returncode, find_sweep(job.output).phase) == (1, "Suspended")
    record = client.run_here(file).sweep()
    states = {trial.parameters["train.learningRate"]: trial.state for trial in record.trials}
    assert states == {1e-3: "Paused", 1e-2: "Finished", 1e30: "Failed"}


def test_check_lists_the_trials_with_their_hours_and_names_one_that_its_scan_refuses(job, tmp_path):
    job = job.but(compute={"gpusPerNode": 1})
    options = ["--json", "--price", "2", "--sheet", tmp_path / "sheet.png"]
    found = json.loads(succeeds("check", write_sweep(tmp_path, toy_sweep(job.settings)), *options))
    assert [(rung["step"], rung["trials"]) for rung in found["rungs"]] == [(2, 9), (6, 3), (18, 1)]
    whole_grid = sum(trial["gpuHours"][0] for trial in found["trials"])
    encoding = found["estimates"]["encodingHours"][0]
    assert found["sweepGpuHours"][0] == pytest.approx(encoding + whole_grid * (18 + 12 + 12) / 162)
    assert found["sweepCost"][0] == pytest.approx(2 * found["sweepGpuHours"][0])

    targets = {"train.lora.targets": {"values": [["to_q"], ["no_such_layer"]]}}
    refused = vft("check", write_sweep(tmp_path, toy_sweep(job.settings, parameters=targets)), *options[1:])
    print(refused.stdout)
    assert (refused.returncode, "no_such_layer" in refused.stderr) == (1, True)
    assert not list(job.output.list())


def test_a_higher_budget_goes_to_the_untried_trials_and_not_to_one_that_has_diverged(job, tmp_path):
    rates = {"train.learningRate": {"values": [1e30, 1e-3]}}
    manifest = toy_sweep(job.settings, parameters=rates, halving=None, parallelism=1, budgetGpuHours=1)
    file = write_sweep(tmp_path, manifest)
    succeeds("run", file)
    record = find_sweep(job.output)
    diverged, healthy = record.trials
    ended_by_its_budget = record.but(phase="Failed", winner=None, trials=[diverged])
    job.output.write(paths.SWEEP, ended_by_its_budget.to_json())
    again = client.run_here(file).sweep()
    assert (diverged.state, again.trials[0], again.winner) == ("Failed", diverged, healthy.name)


def test_a_wrong_source_fails_the_sweep_early_and_hours_outlast_sweep_json(job, clips, tmp_path):
    rates = {"train.learningRate": {"values": [1e-3, 3e-3, 1e-2]}}
    file = write_sweep(tmp_path, toy_sweep(job.settings, parameters=rates, halving=None, budgetGpuHours=1e-5))
    clips.rename(tmp_path / "away")
    failed = vft("run", file)
    assert (failed.returncode, "The first 2 trials failed alike" in failed.stderr) == (1, True)
    assert len(find_sweep(job.output).trials) == 2

    (tmp_path / "away").rename(clips)
    succeeds("run", file)
    (trained,) = client.list_runs(job.output.url("harbour-001"))
    job.output.delete(paths.SWEEP)
    succeeds("run", file)
    (trial,) = find_sweep(job.output).trials
    assert trial.earlier_gpu_hours == pytest.approx(trained.gpu_hours, abs=1e-4)
    assert trial.gpu_hours >= trial.earlier_gpu_hours > 1e-5


def test_sample_and_publish_take_the_best_trial(job, hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", hub.WRITE_TOKEN)
    file = write_sweep(tmp_path, toy_sweep(job.settings, parameters=TWO, halving=None))
    succeeds("run", file)
    winner = job.output.within(find_sweep(job.output).winner)
    of_the_sweep, of_the_winner = (
        frames_of(
            client.sample(output.local_path(""), "a disc", rendering={"steps": 1}, file=tmp_path / name)[0]
        )
        for output, name in [(job.output, "sweep.mp4"), (winner, "winner.mp4")]
    )
    assert (of_the_sweep == of_the_winner).all()
    client.publish(file, "studio/harbour")
    weights = winner.read(f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}")
    assert hub.files("studio/harbour")[paths.LORA_WEIGHTS] == weights
