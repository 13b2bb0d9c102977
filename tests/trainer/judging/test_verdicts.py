"""The verdicts of real runs, and what follows from them."""

import pytest

from tests.harness.captioners import real_model
from tests.harness.scoring import save_toy_feature_model
from vft import client
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths, record_files
from vft.runs.run_record import load_run
from vft.runs.scores import PIXELS, current_results, store_scores
from vft_trainer.commands import demo
from vft_trainer.sampling.sampler import Sampler

pytestmark = pytest.mark.slow

EACH_STEP = {"everySteps": 1, "prompts": [{"text": "a disc"}], "rendering": {"steps": 1}}


def mark_as_copies(job, steps, scorer=PIXELS):
    for step in steps:
        results = current_results(job.output, load_run(job.output), step)
        samples = {key: scores.but(faults=["copy"]) for key, scores in results[scorer].samples.items()}
        store_scores(job.output, step, results | {scorer: results[scorer].but(samples=samples)})


def test_the_recommended_export_outlives_keep_last_and_is_fetched(job, tmp_path):
    job = job.but(validation=EACH_STEP, train={"steps": 4}, exports={"keepLast": 1}).run(until=Stage.FINISH)
    mark_as_copies(job, [2, 3, 4])
    job.output.delete(paths.VERDICT)  # As if the pod had died before it judged.
    assert job.stage(Stage.FINISH).verdict is Verdict.COMPLETE
    assert record_files.committed(job.output, paths.EXPORTS) == [1, 4]
    verdict = job.json(paths.VERDICT)
    found = [(one["step"], one["rejectedFor"], one["hasExport"]) for one in verdict["candidates"]]
    assert found == [(1, [], True), (2, ["copying"], False), (3, ["copying"], False), (4, ["copying"], True)]
    run = client.open_run(job.output.url())
    assert run.fetch(tmp_path / "lora", step="recommended").step == run.status().recommended_step == 1
    assert [listed.recommended_step for listed in client.list_runs(job.output.url())] == [1]
    assert job.output.read(paths.REPORT).count(b"Export deleted") == 4

    mark_as_copies(job, [1])
    job.stage(Stage.FINISH)
    assert job.json(paths.VERDICT)["recommended"] is None
    with pytest.raises(client.UserError, match="No step is recommended: 4 candidates are rejected"):
        run.fetch(tmp_path / "lora", step="recommended")


def test_scoring_is_added_without_rendering_and_a_scorer_that_fails_costs_only_its_scores(
    job, tmp_path, monkeypatch
):
    job = job.but(validation=EACH_STEP, train={"steps": 1}).run()
    monkeypatch.delattr(Sampler, "__init__")
    scoring = {"featureModel": str(save_toy_feature_model(tmp_path / "features")), "promptModel": "none"}
    job = job.but(validation={"scoring": scoring})
    job.stage(Stage.SCAN)  # If the run stopped here, the verdict without likeness must not be shipped.
    with pytest.raises(client.UserError, match="its samples have not been scored yet"):
        client.open_run(job.output.url()).fetch(tmp_path / "lora", step="recommended")
    with monkeypatch.context() as broken:
        broken.setattr("transformers.Dinov2Model.forward", lambda *_, **__: 1 / 0)
        verdict = job.run().json(paths.VERDICT)
    scores = verdict["candidates"][0]["scores"]
    assert (verdict["recommended"], "motion" in scores, "likeness" in scores) == (1, True, False)
    assert any("division by zero" in note for note in verdict["notes"])
    assert "likeness" in job.run().json(paths.VERDICT)["candidates"][0]["scores"]
    assert job.stage(Stage.SCAN).plan.complete


@pytest.mark.release
def test_a_copy_stays_one_when_scoring_is_switched_off(job, tmp_path):
    scoring = {"featureModel": str(save_toy_feature_model(tmp_path / "features")), "promptModel": "none"}
    job = job.but(validation=EACH_STEP | {"scoring": scoring}, train={"steps": 2}).run()
    mark_as_copies(job, [2], scorer="featureModel")
    job = job.but(validation={"scoring": None}).run()
    verdict = job.json(paths.VERDICT)
    assert (verdict["recommended"], verdict["candidates"][1]["rejectedFor"]) == (1, ["copying"])
    assert "likeness" not in verdict["candidates"][0]["scores"]
    assert job.stage(Stage.SCAN).plan.complete


@pytest.mark.release
def test_samples_that_cannot_be_rendered_anew_are_marked_and_not_judged(job):
    job = job.but(validation=EACH_STEP, train={"steps": 3}, exports={"keepLast": 1}).run()
    gone = {1, 2, 3}.difference(record_files.committed(job.output, paths.EXPORTS))
    job.but(validation={"rendering": {"steps": 2}}).run()
    assert job.output.read(paths.REPORT).count(b"With earlier settings") == len(gone) > 0
    assert gone.isdisjoint(one["step"] for one in job.json(paths.VERDICT)["candidates"])


@pytest.mark.release
def test_a_toy_that_has_memorised_its_clips_is_rejected_and_an_earlier_step_recommended(job, tmp_path):
    settings = client.load_job(demo.run(tmp_path / "demo")).spec.as_written()
    scoring = {"featureModel": str(real_model("facebook/dinov2-small")), "promptModel": "none"}
    job.settings = settings
    job = job.but(
        model={"source": str(tmp_path / "demo/model")},
        data={"source": str(tmp_path / "demo/clips")},
        storage={"output": str(tmp_path / "output")},
        compute={"nodes": 1, "gpusPerNode": 0},
        train={"steps": 1000},
        validation={"everySteps": 200, "scoring": scoring},
    )
    verdict = job.run().json(paths.VERDICT)
    rejected = {one["step"]: one["rejectedFor"] for one in verdict["candidates"]}
    assert [rejected[step] for step in (200, 600, 800, 1000)] == [[], *[["copying"]] * 3]
    assert verdict["recommended"] in {200, 400}
