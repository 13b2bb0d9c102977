import pytest
import torch

from tests.harness.specs import ZERO_LAYOUTS
from tests.harness.tiers import matrix, quick_only
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths
from vft_trainer.checkpoints.retention import committed_steps, manifest_key

pytestmark = pytest.mark.slow

RECIPE = {"warmupSteps": 4, "captionDropout": 0.3, "optimizer": {"epsilon": 1e-4}}


def stopped_after(job, steps):
    job.but(train={"steps": steps}).run()
    return job


@pytest.mark.parametrize(("zero", "precision"), matrix(ZERO_LAYOUTS, ["bf16", "fp32"]), ids=str)
def test_a_resumed_run_is_bit_identical(job, toy_model, zero, precision):
    job = job.but(
        model={"source": str(toy_model(dropout=0.1))},
        train=RECIPE | {"precision": precision, "zero": zero},
        compute={"nodes": 2},
    )
    straight, resumed = job.run(), stopped_after(job.elsewhere("resumed"), 3).run()
    torch.testing.assert_close(resumed.weights(), straight.weights(), atol=0, rtol=0)
    assert resumed.json(paths.RESULT)["loss"] == straight.json(paths.RESULT)["loss"]
    assert committed_steps(resumed.output) == [3, 6]


@pytest.mark.parametrize(
    ("first", "then"),
    quick_only([((2, 2), (1, 3)), ((1, 0), (2, 3)), ((2, 3), (2, 1))], [((2, 2), (1, 3))]),
    ids=str,
)
@pytest.mark.promise
def test_a_run_resumes_from_s3_on_another_layout(s3_job, first, then):
    def on(job, nodes, stage):
        return job.but(compute={"nodes": nodes}, train=RECIPE | {"zero": {"stage": stage}})

    resumed = s3_job.elsewhere("resumed")
    stopped_after(on(resumed, *first), 3)
    on(resumed, *then).run()
    torch.testing.assert_close(resumed.weights(), on(s3_job, *first).run().weights(), atol=2e-6, rtol=0)
    for figure in ("loss", "gradientNorm"):
        assert resumed.json(paths.RESULT)[figure] == pytest.approx(
            s3_job.json(paths.RESULT)[figure], rel=1e-5
        )


@pytest.mark.parametrize("stage", quick_only([0, 2, 3], [2]))
def test_a_resume_after_skipped_updates_is_bit_identical(job, stage):
    # So strong an adapter has gradients that overflow fp16 until the loss scale has come down.
    train = {"precision": "fp16", "lora": {"alpha": 24000}, "learningRate": 1e-7, "zero": {"stage": stage}}
    job = job.but(train=train | {"steps": 12}, compute={"nodes": 2}).run()
    resumed = stopped_after(job.elsewhere("resumed"), 2)
    assert resumed.json(manifest_key(2))["updates"] == 0
    stopped_after(resumed, 10).run()
    torch.testing.assert_close(resumed.weights(), job.weights(), atol=0, rtol=0)
    of_its_writer = dict.fromkeys(["files", "metrics", "runId"])
    ours, theirs = (run.json(manifest_key(12)) | of_its_writer for run in (resumed, job))
    assert ours == theirs
    assert 2 < ours["updates"] < 11
    assert ours["lossScaler"]["cur_scale"] == 2 ** (16 - (12 - ours["updates"]))


def test_the_ranks_share_the_state_between_them(job):
    sizes = [file["size"] for file in job.but(compute={"nodes": 2}).run().json(manifest_key(6))["files"]]
    assert sizes == pytest.approx([sum(sizes) / 2] * 2, rel=0.05)


@pytest.mark.parametrize(
    ("keep", "left"), quick_only([(1, [11]), (2, [10, 11]), (3, [8, 10, 11])], [(3, [8, 10, 11])])
)
def test_only_the_last_checkpoints_stay(s3_job, keep, left):
    foreign = ["checkpoints/best/manifest.json", "checkpoints/step-00000002/notes.txt"]
    abandoned = f"checkpoints/step-00000008/{'0' * 32}/part-00000.safetensors"
    s3_job.stage(Stage.SCAN)
    for key in [*foreign, abandoned]:
        s3_job.output.write(key, b"")
    s3_job.but(
        train={"steps": 11}, checkpoints={"everySteps": 2, "keepLast": keep}, compute={"nodes": 2}
    ).run()
    assert committed_steps(s3_job.output) == left
    expected = set(foreign)
    for step in left:
        manifest = s3_job.json(manifest_key(step))
        files = [*manifest["files"], manifest["metrics"]]
        expected |= {manifest_key(step), *(f"{paths.checkpoint(step)}/{file['path']}" for file in files)}
    assert {entry.key for entry in s3_job.output.list("checkpoints")} == expected


def test_checkpoints_are_also_due_by_the_clock(job):
    job.but(checkpoints={"everyMinutes": 1e-9, "keepLast": 9}).run()
    assert committed_steps(job.output) == [1, 2, 3, 4, 5, 6]


def last_part(job, step):
    return f"{paths.checkpoint(step)}/{job.json(manifest_key(step))['files'][-1]['path']}"


DAMAGE = {
    "a part is gone": lambda job, step: job.output.delete(last_part(job, step)),
    "a byte differs": lambda job, step: job.output.write(
        last_part(job, step), job.output.read(last_part(job, step))[:-1] + b"\xff"
    ),
    "the manifest is cut": lambda job, step: job.output.write(manifest_key(step), b'{"step"'),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_checkpoint_is_passed_over(job, damage):
    job = job.but(compute={"nodes": 2}, checkpoints={"everySteps": 2})
    resumed = stopped_after(job.elsewhere("resumed"), 4)
    damage(resumed, 4)
    torch.testing.assert_close(resumed.run().weights(), job.run().weights(), atol=0, rtol=0)
    assert committed_steps(resumed.output) == [2, 4, 6]


def test_a_run_never_starts_over_in_silence(job):
    stopped_after(job, 3).output.delete(last_part(job, 3))
    assert "no checkpoint of this run is intact" in job.prepare().refusal(Stage.TRAIN)


@pytest.mark.parametrize("content", quick_only([None, b"", "flipped"], ["flipped"]))
def test_a_bad_cache_entry_is_encoded_again_and_never_trained_on(job, content):
    job = job.but(train={"globalBatchSize": 2}, compute={"nodes": 2})
    straight, twin = job.elsewhere("straight").run(), stopped_after(job.elsewhere("twin"), 2)
    stopped_after(job, 2).prepare()
    key = job.examples()[0].target.key
    if content is None:
        job.cache.delete(key)
    else:
        stored = job.cache.read(key)
        job.cache.write(key, content and stored[:-40] + bytes([stored[-40] ^ 1]) + stored[-39:])
    assert job.stage(Stage.TRAIN).verdict is Verdict.STALE
    # The entry is now encoded in a batch of its own, which rounds otherwise. The twin reads that one too.
    torch.testing.assert_close(job.run().weights(), straight.weights(), atol=1e-5, rtol=0)
    torch.testing.assert_close(job.weights(), twin.run().weights(), atol=0, rtol=0)
    assert job.json(paths.RESULT)["latentsEncoded"] == 1


def test_a_finished_run_is_left_alone_and_cannot_be_shortened(job):
    assert job.run().stage(Stage.SCAN).plan.complete
    assert "already reached step 6" in job.but(train={"steps": 5}).refusal()
    assert job.json(paths.RESULT)["step"] == 6
    job.but(train={"steps": 7}).prepare()
    assert paths.RESULT not in {entry.key for entry in job.output.list()}
