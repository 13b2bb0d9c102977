import shutil

import pytest
import torch
from PIL import Image

from tests.harness.footage import plain, write_clip
from vft.protocol.stages import Stage
from vft.runs import history, paths
from vft.runs.delete import Deletion
from vft_trainer.checkpoints.retention import committed_steps
from vft_trainer.commands.check_report import check_job
from vft_trainer.planning.efficiency import MeasuredSpeeds
from vft_trainer.runtime.workspace import local_workspace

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
        ({"train": {"learningRate": 0.5}}, "no step would use its changes (train.learningRate was 0.01"),
        ({"data": {"triggerWord": "zqx"}}, "no step would use its changes (its examples are not"),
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


def test_it_decays_from_its_own_rate_as_the_check_shows(job):
    schedule = {"shape": "linear", "finalFraction": 0}
    parent = job.but(train={"steps": 3, "schedule": schedule}, checkpoints={"everySteps": 2}).run()
    fork = fork_of(parent, step=2).but(train={"steps": 5, "learningRate": 0.004})
    with local_workspace(fork.spec.storage) as workspace:
        _, _, report = check_job(fork.spec, workspace, MeasuredSpeeds())
    assert "Rate      steps 3 to 5: from 0.004 to 0, linear" in report.lines()
    rates = [step.learning_rate for step in history.load_metrics(fork.run().output)[3:]]
    assert rates == pytest.approx([0.004, 0.002, 0])


@pytest.mark.parametrize("stage", [Stage.SCAN, Stage.TRAIN])
def test_one_that_lost_its_checkpoint_before_its_first_step_does_not_start_from_0(job, stage):
    fork = fork_of(job.but(train={"steps": 1}).run()).but(train={"steps": 2}).prepare()
    shutil.rmtree(fork.output.local_path(paths.CHECKPOINTS))
    assert "has no checkpoint to continue from" in fork.refusal(stage)


def test_videos_that_are_added_to_stills_are_trained_as_videos(job_for, clips, tmp_path):
    (stills := tmp_path / "stills").mkdir()
    Image.new("RGB", (64, 32), "red").save(stills / "red.png")
    (stills / "red.txt").write_text("red")
    data = {"source": str(stills), "buckets": None, "resolutions": [45], "frames": [5]}
    parent = job_for("Wan 2.1").but(data=data, train={"steps": 1}).run()
    add_clips(stills, [1])
    fork = fork_of(parent).but(train={"steps": 2}).prepare()
    assert {example.path: example.bucket.frames for example in fork.examples()} == {
        "red.png": 1,
        "more-1.mp4": 5,
    }
    assert parent.examples()[0].target.key in {example.target.key for example in fork.examples()}


def test_it_keeps_the_held_out_clip_when_the_data_moves_from_a_folder_to_s3(job, clips, s3):
    add_clips(clips, range(3))
    parent = job.but(validation={"holdoutClips": 1}, train={"steps": 1}).run()
    moved = s3.put_folder(clips, f"{s3.new_bucket()}/footage/2026").removesuffix("/2026")
    fork = fork_of(parent).but(data={"source": moved}, train={"steps": 2}, storage={"endpoint": s3.endpoint})
    ours, parents = (
        {each.path for each in run.examples() if each.held_out} for run in (fork.prepare(), parent)
    )
    assert ours == {f"2026/{path}" for path in parents}
