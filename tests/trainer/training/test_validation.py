import statistics

import pytest

from vft.protocol.stages import Stage
from vft.runs import history, paths, record_files, summary
from vft.runs.run_list import list_runs
from vft_trainer.checkpoints.retention import committed_steps

pytestmark = pytest.mark.slow


def test_the_held_out_loss_ignores_the_noise_of_training(job):
    job = job.but(train={"steps": 2})
    noise = {
        "timesteps": {"min": 0.4, "max": 0.6, "shift": 5, "distribution": "logitNormal"},
        "offsetNoise": 0.5,
    }
    (one, *_), (other, *steps) = (
        history.load_metrics(each.run().output) for each in (job, job.elsewhere("other").but(train=noise))
    )
    assert one.but(time=other.time) == other
    assert list(one.held_out_by_level) == ["0.1", "0.3", "0.5", "0.7", "0.9"]
    assert statistics.fmean(one.held_out_by_level.values()) == pytest.approx(one.held_out.loss)
    assert {band for step in steps for band in step.loss_by_band} == {"0.4-0.6"}


def test_training_clips_are_measured_beside_the_held_out_ones(job):
    """Of two clips one is held out, so the mean of the two losses is that of a run which measures both."""
    job = job.but(train={"steps": 8, "learningRate": 0.05})
    both = history.load_metrics(job.but(train={"steps": 1}).run().output)[0]
    first, *_, last = history.load_metrics(
        job.elsewhere("2").but(validation={"holdoutClips": 1}).run().output
    )
    assert both.training_clips_loss is None
    assert (first.held_out.loss + first.training_clips_loss) / 2 == pytest.approx(both.held_out.loss)
    assert last.scalars()["fixedNoiseLoss/training"] < first.training_clips_loss


def test_an_expert_must_be_left_some_timesteps(job_for):
    job = job_for("Wan A14B high").but(model={"expert": "both"}, train={"timesteps": {"max": 0.5}})
    assert "leave nothing to the expert" in job.refusal()


def test_saving_validating_and_sampling_by_epoch(job):
    """An epoch of 10 draws is two and a half steps."""
    job = job.but(
        data={"repeats": 5},
        train={"steps": None, "epochs": 4},
        checkpoints={"everyEpochs": 1, "keepLast": 9},
        validation={"everyEpochs": 3, "prompts": [{"text": "a"}], "rendering": {"steps": 1}},
    ).run()
    assert committed_steps(job.output) == [3, 5, 8, 10]
    assert record_files.committed(job.output, paths.SAMPLES) == [0, 8, 10]


def test_a_run_stops_early_keeps_its_best_and_goes_on_with_more_patience(job):
    validation = {"everySteps": 2, "holdoutClips": 1, "earlyStopping": {"patience": 2, "minDelta": 1000}}
    job = job.but(
        train={"steps": 50}, validation=validation, checkpoints={"keepLast": 1, "everyMinutes": 1e-9}
    )
    assert job.run().json(paths.RESULT)["step"] == 4
    status = summary.status_of(job.output)
    assert (status.phase, status.progress, status.warning) == ("Succeeded", "4/4", history.STOPPED_EARLY)
    plan = job.stage(Stage.SCAN).plan
    assert (plan.complete, "raise validation.earlyStopping.patience" in plan.input_warning) == (True, True)

    job.output.delete(paths.RESULT)  # As if it had been killed just before its end.
    assert job.run().json(paths.RESULT)["step"] == 4
    worse = job.but(validation={"earlyStopping": {"patience": 3}}, train={"learningRate": 10}).run()
    assert worse.json(paths.RESULT)["step"] == 6
    losses = {each.step: each.held_out.loss for each in history.load_metrics(job.output)[1:]}
    assert committed_steps(job.output) == [min(losses, key=losses.get), 6]
    best = paths.export(min(losses, key=losses.get))
    assert next(summary.closing_lines(job.output, "run")) == f"The weights are in run/{best}"
    assert [run.held_out_loss for run in list_runs(job.output)] == [min(losses.values())]
    late = worse.but(train={"learningRate": 1}).stage(Stage.SCAN).plan.unused_changes
    assert (f"train.from.step={min(losses, key=losses.get)} " in late, "train.steps" in late) == (True, False)
    last = history.load_last_attempt(job.output)
    assert (last.earlier_attempts, last.held_out.loss) == (2, losses[6])


def test_a_falling_loss_does_not_stop_the_run(job):
    job = job.but(validation={"everySteps": 2, "earlyStopping": {"patience": 1}})
    assert "earlyStopping needs validation.holdoutClips" in job.refusal()
    assert job.but(validation={"holdoutClips": 1}).run().json(paths.RESULT)["step"] == 6
