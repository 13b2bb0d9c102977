"""metrics.jsonl, the held-out loss, and the account of time."""

import signal
import statistics

import pytest

from tests.harness.footage import plain, write_clip
from tests.harness.reference import plain_pytorch
from vft.protocol.stages import Stage, Verdict
from vft.runs import history, paths, record_files, summary
from vft_trainer.checkpoints.retention import committed_steps, manifest_key

pytestmark = pytest.mark.slow


def lasting(job):
    """The figures that do not depend on the clock."""
    fields = {"step", "loss", "loss_by_band", "held_out", "gradient_norm", "learning_rate"}
    return [step.model_dump(include=fields) for step in history.load_metrics(job.output)]


def test_each_step_is_logged_as_plain_pytorch_computes_it(job):
    job = job.but(train={"warmupSteps": 2, "globalBatchSize": 10, "steps": 3}, compute={"nodes": 2}).run()
    (first, *steps), reference = history.load_metrics(job.output), plain_pytorch(job)
    assert (first.step, first.loss, first.held_out.clips) == (0, None, "training")
    assert [step.loss for step in steps] == pytest.approx(reference.losses, rel=1e-5)
    assert [step.gradient_norm for step in steps] == pytest.approx(reference.norms, rel=1e-4)
    assert [step.learning_rate for step in steps] == [0.005, 0.01, 0.01]
    for step in steps:  # Stratified, ten samples put two into each band.
        assert tuple(step.loss_by_band) == history.BANDS
        assert statistics.fmean(step.loss_by_band.values()) == pytest.approx(step.loss)
        assert 0 <= step.data_wait_seconds < 10 / step.samples_per_second
        assert (step.mfu, step.peak_memory_bytes > 1e8) == (None, True)


def test_the_held_out_loss_is_the_same_on_any_number_of_ranks(job, clips):
    write_clip(clips / "third.mp4", plain((0, 255, 0)))
    job = job.but(validation={"holdoutClips": 1, "everySteps": 4}, train={"optimizer": {"epsilon": 1e-4}})
    runs = [job.run(), job.elsewhere("two").but(compute={"nodes": 2}).run()]
    one, two = ({s.step: s.held_out for s in history.load_metrics(run.output) if s.held_out} for run in runs)
    assert {step: each.clips for step, each in one.items()} == dict.fromkeys([0, 4, 6], "heldOut")
    assert [each.loss for each in two.values()] == pytest.approx(
        [each.loss for each in one.values()], abs=1e-6
    )
    assert committed_steps(job.output) == committed_steps(runs[1].output) == [4, 6], "step 4 was the best"
    assert job.json(paths.RESULT)["heldOut"] == one[6].to_dict()


def test_steps_that_are_done_again_are_logged_once_and_counted_as_redone(job):
    job = job.but(checkpoints={"everySteps": 2})
    expected = lasting(job.run())
    for key in (paths.RESULT, manifest_key(6), manifest_key(4)):
        job.output.delete(key)
    job.output.write(paths.METRICS, b"")  # As a superseded attempt might.
    assert lasting(job.run()) == expected
    assert [step["step"] for step in expected] == list(range(7))
    first, second = attempts = history.load_attempts(job.output)
    assert [(each.first_step, each.last_step) for each in attempts] == [(0, 6), (2, 6)]
    spent = history.rank_seconds(attempts)
    assert spent["redone"] == pytest.approx((first.seconds.training + first.seconds.waiting_for_data) * 4 / 6)
    assert spent["validating"] == first.seconds.validating + second.seconds.validating > 0


@pytest.mark.release
def test_a_save_on_the_way_out_gets_its_validation_and_export_on_resuming(s3_job, proxy):
    job = s3_job.but(
        checkpoints={"everySteps": 1, "keepLast": 99}, exports={"keepLast": 99}, train={"steps": 12}
    )
    expected, job = lasting(job.elsewhere("straight").run()), job.prepare()

    def stop(request):
        if request.command == "PUT" and manifest_key(1) in request.path:
            job.send(signal.SIGTERM)

    proxy.rule = stop
    assert job.but(storage={"endpoint": proxy.endpoint}).stage(Stage.TRAIN).verdict is Verdict.INTERRUPTED
    step = committed_steps(job.output)[-1]
    before = job.json(manifest_key(step))
    assert summary.status_of(job.output).message == f"stopped on request, with step {step} saved"
    assert lasting(job.run()) == expected
    assert record_files.committed(job.output, paths.EXPORTS) == list(range(1, 13))
    after = job.json(manifest_key(step))
    assert (after["scheduled"], after["files"]) == (True, before["files"])
