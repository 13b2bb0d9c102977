"""Changes to a finished run, which no step is left to use."""

import json
import shlex

import pytest

from tests.harness.commands import vft
from tests.harness.footage import plain, write_clip
from vft.protocol.job_file import load_manifest
from vft.protocol.stages import Stage
from vft.runs import paths

pytestmark = pytest.mark.slow


def stored(job):
    return {entry.key: entry.stamp for entry in job.output.list()}


def unused(job):
    return job.stage(Stage.SCAN).plan.unused_changes


@pytest.mark.parametrize("validation", [{}, {"prompts": [{"text": "a"}], "rendering": {"steps": 1}}])
def test_a_change_that_no_step_used_is_named_and_not_recorded(job, validation):
    job.but(train={"steps": 3, "learningRate": 1e-3}).run()
    late = job.run().but(train={"learningRate": 0.5}, validation=validation)
    assert "train.learningRate was 0.01 and is now 0.5, but no step used that" in unused(late)
    run = late.run().json(paths.RUN)
    assert run["spec"]["train"]["learningRate"] == 0.01
    assert [(each["fromStep"], each["spec"]["train"]["learningRate"]) for each in run["history"]] == [
        (1, 1e-3),
        (4, 1e-2),
    ]
    same_weights = job.but(train={"recompute": "all", "microBatchSize": 2}, validation=validation)
    assert same_weights.stage(Stage.SCAN).plan.input_warning is None


@pytest.mark.release
def test_the_command_fails_keeps_everything_and_shows_a_fork_that_works(job, clips):
    schedule = {"shape": "linear", "finalFraction": 0, "decaySteps": 1}
    job = job.but(
        train={"steps": None, "epochs": 2, "schedule": schedule},
        storage={"output": str(job.folder / "it's out")},
    ).run()
    before = stored(job)
    for file in list(clips.iterdir()):
        file.rename(clips / f"renamed {file.name}")
    assert unused(job) is None
    for file in list(clips.iterdir()):
        file.rename(clips / file.name.removeprefix("renamed "))

    (job.folder / "it's out-2").mkdir()
    (job.folder / "it's out-2/run.json").write_text("an earlier fork's")
    caption = min(clips.glob("*.txt"))
    caption.write_text("another caption")
    done = vft("run", job.file())
    assert (done.returncode, done.stdout, stored(job)) == (1, "", before)
    error = done.stderr.splitlines()[-1]
    assert f"1 clip changed, such as {caption.stem}.mp4" in error

    options = shlex.split(error.partition("goes on with it, add ")[2])
    fork = job.but()
    fork.settings = load_manifest(job.file(), options[1::2]).spec.as_written()
    assert "another caption" in {example.caption for example in fork.run().examples()}
    assert fork.json(paths.RESULT)["step"] == 2 * job.json(paths.RESULT)["step"]


def test_what_a_corrected_scan_reads_differently_is_no_change(job, clips):
    """The run is as an earlier release would have left it, had that rejected a usable clip."""
    write_clip(late := clips / "late.mp4", plain((1, 2, 3))[:2])
    job = job.but(train={"steps": 1}, data={"maxRejectedPercent": 50}).run()
    write_clip(late, plain((1, 2, 3)))
    assert "1 clip added" in unused(job)
    run = job.json(paths.RUN) | {"readDifferently": ["windows"]}
    job.output.write(paths.RUN, json.dumps(run).encode())
    assert unused(job) is None

    first, second, _ = sorted(clips.glob("*.mp4"), key=lambda path: path == late)
    first.with_suffix(".txt").write_text("another caption")
    second.unlink()
    assert (
        f"(1 clip changed, such as {first.name}; 1 clip gone or unusable, such as {second.name})"
        in unused(job)
    )
