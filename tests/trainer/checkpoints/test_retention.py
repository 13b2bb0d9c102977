"""What pruning leaves."""

import shutil

import pytest
import torch

from tests.harness.footage import plain, write_clip
from tests.harness.proxy import DENY
from tests.harness.stored_runs import StoredRun, contents
from vft.protocol.stages import Stage, Verdict
from vft.runs import history, paths, record_files
from vft.store import open_store
from vft_trainer.checkpoints.retention import committed_steps, manifest_key, prune


@pytest.fixture
def stored(tmp_path):
    return StoredRun(open_store(str(tmp_path / "run")), checkpoints={"keepLast": 1}, exports={"keepLast": 1})


def pruned(stored, **policy):
    """The steps whose checkpoints are left after training under this policy, and those whose exports are."""
    spec = stored.run.spec
    run = stored.run.but(spec=spec.but(checkpoints=spec.checkpoints.but(**policy)))
    prune(stored.output, run, stored.steps, newest=len(stored.steps))
    return [record_files.committed(stored.output, folder) for folder in (paths.CHECKPOINTS, paths.EXPORTS)]


@pytest.mark.parametrize(
    ("clips", "policy", "kept"),
    [
        ("heldOut", {}, [[5], [3, 5]]),
        ("heldOut", {"keep_last": 2}, [[4, 5], [3, 5]]),
        ("heldOut", {"keep_every": 2}, [[2, 4, 5], [3, 5]]),
        ("heldOut", {"keep_best": 2}, [[1, 3, 5], [1, 3, 5]]),
        ("training", {}, [[5], [5]]),
        ("training", {"keep_best": 1}, [[3, 5], [3, 5]]),
    ],
    ids=str,
)
def test_the_policy(stored, clips, policy, kept):
    assert pruned(stored.train(0.2, 0.5, 0.1, 0.3, 0.4, clips=clips), **policy) == kept


def test_each_measure_keeps_its_own_best(stored):
    stored.train(0.01, 0.02, measure=None).train(0.5, 0.4, 0.6)
    assert pruned(stored, keep_best=1) == [[1, 4, 5], [1, 4, 5]]


def test_pruning_follows_a_link_only_to_the_runs_own_files(stored, tmp_path):
    stored.train(0.3, 0.2, 0.1)
    for folder in (paths.CHECKPOINTS, paths.export(1)):
        (tmp_path / "run" / folder).symlink_to(shutil.move(tmp_path / "run" / folder, tmp_path))
    assert pruned(stored) == [[3], [1, 3]]
    stored.scanned_at(open_store(str(shutil.move(tmp_path / "run", tmp_path / "moved"))))
    assert pruned(stored.train(0.05, 0.01)) == [[3, 5], [1, 5]]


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
    job.output.write(foreign := f"{paths.COMPILER_CACHE}/notes.txt", b"mine")
    job.but(
        train={"steps": 9},
        checkpoints={"everySteps": 3, "keepEvery": 4, "keepLast": 1},
        exports={"keepLast": 2},
    ).run()
    assert committed_steps(job.output) == [4, 8, 9]
    assert exports(job) == ["8", "9", "final"]
    assert job.output.present([draft, foreign]) == {foreign}
    job.but(train={"steps": 15}, checkpoints={"everySteps": 3, "keepEvery": 7, "keepLast": 1}).run()
    assert committed_steps(job.output) == [4, 8, 14, 15]


@pytest.mark.slow
def test_a_copy_does_not_train_into_a_folder_that_it_shares_with_the_original(job, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "output").mkdir()
    (tmp_path / "output" / paths.EXPORTS).symlink_to(tmp_path / "disk")
    job.but(train={"steps": 1}).run()
    before = contents(tmp_path / "disk")
    shutil.copytree(tmp_path / "output", tmp_path / "output-copy", symlinks=True)
    outcome = job.elsewhere("copy").attempt()
    assert contents(tmp_path / "disk") == before
    assert outcome.verdict is Verdict.REFUSED
    assert f"belongs to the run in {job.output.url()}" in outcome.message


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

    by_default = job.elsewhere("default").but(
        checkpoints={"everySteps": None, "keepLast": 1}, exports={"keepLast": 1}, validation={"everySteps": 1}
    )
    by_default.but(train={"steps": 2 if best == 3 else 3}).run()  # It is resumed after another step.
    curve = history.load_metrics(by_default.run().output)[1:]
    assert {metrics.step: metrics.held_out.loss for metrics in curve} == losses
    assert (exports(by_default), committed_steps(by_default.output)) == ([str(best), "4", "final"], [4])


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
