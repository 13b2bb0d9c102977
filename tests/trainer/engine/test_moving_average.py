import pytest
import safetensors.torch
import torch

from tests.harness.specs import ZERO_LAYOUTS
from tests.harness.tiers import matrix
from vft.runs import history, paths

pytestmark = pytest.mark.slow

EMA = {"ema": {"decay": 0.5}}


@pytest.mark.parametrize(("zero", "precision"), matrix(ZERO_LAYOUTS, ["bf16", "fp32"]), ids=str)
@pytest.mark.release
@pytest.mark.promise
def test_the_export_is_the_average_of_an_undisturbed_run_across_a_resume(job, zero, precision):
    job = job.but(
        train={"steps": 3, "zero": zero, "precision": precision},
        compute={"nodes": 2},
        checkpoints={"everySteps": 1},
    )
    plain = job.elsewhere("plain").run()
    job.but(train=EMA | {"steps": 2}).run()
    averaged = job.but(train=EMA).run()
    steps = [
        safetensors.torch.load(plain.output.read(f"{paths.export(step)}/{paths.LORA_WEIGHTS}"))
        for step in (1, 2, 3)
    ]
    expected = {name: (steps[0][name] + 2 * steps[1][name] + 4 * steps[2][name]) / 7 for name in steps[0]}
    torch.testing.assert_close(averaged.weights(), expected, atol=1e-7, rtol=1e-5)
    ours, theirs = (history.load_metrics(each.output) for each in (averaged, plain))
    assert [each.loss for each in ours] == [each.loss for each in theirs]
    assert ours[1].held_out == theirs[1].held_out
    assert ours[3].held_out != theirs[3].held_out


def test_the_held_out_loss_is_that_of_the_export_and_the_average_moves_between_layouts(job):
    job.but(train={"steps": 2}).run()
    job.but(train=EMA | {"steps": 4, "zero": {"stage": 3}}, compute={"nodes": 2}).run()
    job = job.but(train=EMA | {"zero": {"stage": 0}}).run()
    assert job.json(f"{paths.checkpoint(6)}/{paths.MANIFEST}")["emaUpdates"] == 4
    from_export = job.elsewhere("again").but(
        train={"steps": 1, "lora": {"initial": job.output.url(paths.FINAL_EXPORT)}}
    )
    first = history.load_metrics(from_export.run().output)[0]
    assert first.held_out.loss == pytest.approx(job.json(paths.RESULT)["heldOut"]["loss"], rel=1e-6)


@pytest.mark.release
def test_both_experts_average_in_full_mode(job_for):
    job = job_for("Wan A14B high").but(
        model={"expert": "both"}, train={"mode": "full", "lora": None, "steps": 2}
    )
    plain, averaged = job.elsewhere("plain").run(), job.but(train=EMA).run()
    assert averaged.json(f"{paths.checkpoint(2)}/{paths.MANIFEST}")["secondExpert"]["emaUpdates"] == 2
    ours, theirs = (each.json(paths.RESULT) for each in (averaged, plain))
    assert (ours["loss"] == theirs["loss"], ours["heldOut"] == theirs["heldOut"]) == (True, False)
