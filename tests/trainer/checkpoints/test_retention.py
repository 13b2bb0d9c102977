"""What pruning leaves."""

import pytest
import torch

from tests.harness.footage import plain, write_clip
from tests.harness.proxy import DENY
from vft import paths
from vft.spec import Checkpoints
from vft.stages import Stage, Verdict
from vft_trainer.checkpoints.retention import committed_steps, manifest_key, steps_to_keep

LOSSES = {9: 0.5, 10: 0.2, 15: None, 20: 0.3, 100: 0.4}


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        ({"keepLast": 1}, [100]),
        ({"keepLast": 2}, [20, 100]),
        ({"keepLast": 1, "keepEvery": 10}, [10, 20, 100]),
        ({"keepLast": 1, "keepBest": 1}, [10, 100]),
        ({"keepLast": 1, "keepBest": 9}, [9, 10, 20, 100]),
    ],
    ids=str,
)
def test_the_policy(policy, kept):
    assert steps_to_keep(LOSSES, Checkpoints.model_validate(policy)) == set(kept)


def exports(job):
    return sorted(
        {entry.key.split("/")[1].removeprefix("step-").lstrip("0") for entry in job.output.list("exports")}
    )


def held_out_losses(job):
    return {step: job.json(manifest_key(step))["heldOutLoss"] for step in committed_steps(job.output)}


@pytest.mark.slow
def test_milestones_are_saved_and_kept_and_exports_have_their_own_count(job):
    draft = f"{paths.checkpoint(2)}/{'0' * 32}/.part-00000.safetensors.{'0' * 32}.draft"
    job.output.write(draft, b"left by a killed writer")
    job.but(
        train={"steps": 9},
        checkpoints={"everySteps": 3, "keepEvery": 4, "keepLast": 1},
        exports={"keepLast": 2},
    ).run()
    assert committed_steps(job.output) == [4, 8, 9]
    assert exports(job) == ["8", "9", "final"]
    assert draft not in {entry.key for entry in job.output.list()}


@pytest.mark.slow
def test_the_best_checkpoint_by_held_out_loss_stays_with_its_export(job, clips):
    write_clip(clips / "third.mp4", plain((0, 255, 0)))
    job = job.but(
        validation={"holdoutClips": 1}, train={"learningRate": 0.1, "steps": 4}, checkpoints={"everySteps": 1}
    )
    losses = held_out_losses(job.but(checkpoints={"keepLast": 6}).run())
    best = min(losses, key=losses.get)
    assert best != 4, f"the case must overshoot: {losses}"
    pruned = (
        job.elsewhere("pruned").but(checkpoints={"keepLast": 1, "keepBest": 1}, exports={"keepLast": 1}).run()
    )
    assert held_out_losses(pruned) == {step: losses[step] for step in (best, 4)}
    assert exports(pruned) == [str(best), "4", "final"]


@pytest.mark.slow
def test_held_out_clips_are_not_trained_on_and_measuring_changes_nothing(job, clips):
    job = job.but(validation={"holdoutClips": 1}, train={"optimizer": {"epsilon": 1e-4}}).run()
    often = job.elsewhere("often").but(
        checkpoints={"everySteps": 1}, compute={"nodes": 2}, train={"zero": {"stage": 3}}
    )
    torch.testing.assert_close(often.run().weights(), job.weights(), atol=2e-6, rtol=0)
    assert held_out_losses(often)[6] == pytest.approx(held_out_losses(job)[6], abs=1e-6)

    unchanged = []
    for number, caption in enumerate(sorted(clips.glob("*.txt"))):
        original = caption.read_text()
        caption.write_text("green")
        weights = job.elsewhere(str(number)).run().weights()
        unchanged.append(all(torch.equal(weights[name], tensor) for name, tensor in job.weights().items()))
        caption.write_text(original)
    assert sorted(unchanged) == [False, True]


@pytest.mark.slow
def test_a_failed_prune_is_no_failure(s3_job, proxy):
    job = s3_job.but(
        storage={"endpoint": proxy.endpoint}, checkpoints={"everySteps": 2, "keepLast": 1}
    ).prepare()
    proxy.rule = lambda request: DENY if request.command == "DELETE" else None
    assert job.stage(Stage.TRAIN).verdict is Verdict.COMPLETE
    assert committed_steps(job.output) == [2, 4, 6]
