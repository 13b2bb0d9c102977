import json
import shutil
import tarfile

import pytest
import safetensors.torch
import torch

from tests.compatibility import release
from tests.harness.commands import vft
from tests.harness.footage import plain, write_clip
from vft import history, paths
from vft.delete import Deletion
from vft.stages import Stage
from vft_trainer.checkpoints.retention import committed_steps

pytestmark = pytest.mark.slow


def fork_of(parent, name="fork", **origin):
    return parent.elsewhere(name).but(train={"from": {"run": parent.output.url(), **origin}})


def add_clips(folder, numbers, **shape):
    for number in numbers:
        write_clip(folder / f"more-{number}.mp4", plain((9 * number, 0, 99), **shape))
        (folder / f"more-{number}.txt").write_text(f"plain {number}")


def held_out(job):
    return {example.target.media.identity for example in job.examples() if example.held_out}


def test_with_nothing_changed_it_ends_with_the_weights_of_a_parent_that_is_gone(s3_job):
    train = {"schedule": {"shape": "cosine"}, "ema": {"decay": 0.5}, "captionDropout": 0.3}
    parent = s3_job.but(train=train, checkpoints={"everySteps": 3}).run()
    expected, before = parent.weights(), set(parent.output.list())
    parents_id, losses = (
        parent.json(paths.RUN)["id"],
        [each.loss for each in history.load_metrics(parent.output)],
    )
    fork = fork_of(parent, step=3).prepare()
    assert set(parent.output.list()) == before
    Deletion.of(parent.output).carry_out()

    torch.testing.assert_close(fork.run().weights(), expected, atol=0, rtol=0)
    assert [each.loss for each in history.load_metrics(fork.output)] == losses
    assert [each.first_step for each in history.load_attempts(fork.output)] == [3]
    run = fork.json(paths.RUN)
    assert run["lineage"] == [
        {"id": parents_id, "output": parent.output.url(), "step": 3, "relation": "fork"}
    ]
    assert run["id"] != parents_id


def test_it_grows_by_new_clips_and_keeps_the_held_out_ones_wherever_they_move(job, clips, tmp_path):
    add_clips(clips, range(3))
    parent = job.but(validation={"holdoutClips": 2}, train={"steps": 2}).run()
    moved = shutil.copytree(clips, tmp_path / "moved/inner").parent
    add_clips(moved, range(3, 12))
    fork = fork_of(parent).but(
        data={"source": str(moved)},
        train={"steps": 4, "globalBatchSize": 2, "learningRate": 1e-3, "lora": {"rank": None}},
        validation={"holdoutClips": None},
        storage={"output": str(tmp_path / "far/away")},
    )
    assert fork.run().json(paths.RESULT)["latentsEncoded"] == 9
    assert held_out(fork) == held_out(parent)
    assert len(
        held_out(
            job.elsewhere("new").but(data=fork.settings["data"], validation={"holdoutClips": 2}).prepare()
        )
        ^ held_out(parent)
    )
    used = [
        (each["fromStep"], each["spec"]["train"]["learningRate"]) for each in fork.json(paths.RUN)["history"]
    ]
    assert used == [(1, 1e-2), (3, 1e-3)]

    for path in [*moved.glob("inner/*")]:
        path.unlink()
    grandchild = fork_of(fork).but(train={"steps": 5})
    assert "has trained on all that are" in grandchild.refusal()
    add_clips(moved, range(12, 15))
    fresh = {example.path for example in grandchild.prepare().examples() if example.held_out}
    assert len(fresh) == 2
    assert fresh < {f"more-{number}.mp4" for number in range(12, 15)}


def test_more_footage_leaves_derived_buckets_alone(job_for, clips):
    parent = (
        job_for("Wan 2.1")
        .but(data={"buckets": None, "resolutions": [45], "frames": [5]}, train={"steps": 1})
        .run()
    )
    add_clips(clips, range(8), width=96)
    fork = fork_of(parent).but(train={"steps": 2}).prepare()
    alone = parent.elsewhere("alone").prepare()
    ours, theirs, derived = (
        each.json(paths.RUN)["spec"]["data"]["buckets"] for each in (fork, parent, alone)
    )
    assert ours == theirs != derived


def test_what_cannot_be_forked_is_refused_before_the_output_is_claimed(job, toy_model, tmp_path):
    assert "holds no run" in fork_of(job).refusal()
    assert "has no checkpoint" in fork_of(job.prepare()).refusal()
    job.run()
    for changes, words in [
        ({"train": {"from": {"step": 5}}}, "has checkpoints only of 6"),
        ({"train": {"steps": 2}}, "count from the parent's start"),
        ({"train": {"lora": {"rank": 5}}}, "train.lora.rank was 3 and is now 5"),
        ({"train": {"optimizer": {"name": "prodigy"}}}, "was adamw and is now prodigy"),
        ({"validation": {"holdoutClips": 1}}, "holdoutClips was 0 and is now 1"),
        ({"model": {"source": str(toy_model(dropout=0.1))}}, "has changed"),
    ]:
        fork = fork_of(job).but(**changes)
        assert words in fork.refusal()
        assert not fork.output.present([paths.RUN])
    idle = fork_of(job)
    assert "no step uses" in idle.stage(Stage.SCAN).plan.input_warning
    torch.testing.assert_close(idle.run().weights(), job.weights(), atol=0, rtol=0)
    assert committed_steps(idle.output) == [6]


@pytest.mark.parametrize("validation", [{}, {"prompts": [{"text": "a"}], "rendering": {"steps": 1}}])
def test_a_change_that_no_step_used_is_named_and_not_recorded(job, validation):
    job.but(train={"steps": 3, "learningRate": 1e-3}).run()
    late = job.run().but(train={"learningRate": 0.5}, validation=validation)
    warning = late.stage(Stage.SCAN).plan.input_warning
    assert "train.learningRate was 0.01 and is now 0.5, but no step used that" in warning
    run = late.run().json(paths.RUN)
    assert run["spec"]["train"]["learningRate"] == 0.01
    assert [(each["fromStep"], each["spec"]["train"]["learningRate"]) for each in run["history"]] == [
        (1, 1e-3),
        (4, 1e-2),
    ]
    assert job.stage(Stage.SCAN).plan.input_warning is None


def test_a_copied_output_becomes_a_run_of_its_own(job):
    original = job.run().json(paths.RUN)
    copy = job.elsewhere("copy")
    shutil.copytree(job.output.url(), copy.output.url())
    run = copy.run().json(paths.RUN)
    assert run["id"] != original["id"] == job.run().json(paths.RUN)["id"]
    assert run["lineage"] == [
        {"id": original["id"], "output": job.output.url(), "step": 6, "relation": "copy"}
    ]
    assert copy.but(train={"steps": 7}).run().json(paths.RUN)["id"] == run["id"]


def test_a_fork_of_a_released_run_keeps_its_rules_and_ends_with_its_weights(tmp_path):
    with tarfile.open(release.FIRST.fixtures) as tar:
        tar.extractall(tmp_path, filter="data")
    folder = tmp_path / "sealed/cogvideox"
    fork = ["--set=train.from.run=output", "--set=storage.output=fork"]
    for changes in (["--set=train.steps=1", "--set=train.schedule.decaySteps=4"], fork):
        done = vft("run", folder / "job.yaml", *changes)
        assert done.returncode == 0, done.stderr
    expected = safetensors.torch.load_file(folder / "expected.safetensors")
    torch.testing.assert_close(
        safetensors.torch.load_file(folder / "fork" / release.LORA), expected, atol=1e-5, rtol=0
    )
    rules = json.loads((folder / "fork" / paths.RUN).read_text())["rules"]
    assert rules == {"order": "byBucket", "heldOutNoise": "asInTraining"}
