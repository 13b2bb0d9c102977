"""Ranks that share each example end with one rank's weights."""

import pytest
import torch
from PIL import Image

from tests.harness.context_parallel import REVEALING, assert_alike, shared_by
from tests.harness.specs import ZERO_LAYOUTS
from tests.harness.tiers import matrix, quick_only
from tests.harness.toys import TOYS
from vft.runs import history, paths
from vft_trainer.cache.entries import add_entry, read_entry
from vft_trainer.engine.recompute_plan import LEVELS

pytestmark = pytest.mark.slow

TRANSFORMERS = [name for name in TOYS if name not in {"ModelScope", "Wan TI2V"} and "LTX-2" not in name]
QUICK = ["CogVideoX 1.5 I2V", "HunyuanVideo 1.5 I2V", "Qwen-Image-Edit Plus"]


@pytest.mark.parametrize("name", quick_only(TRANSFORMERS, QUICK))
def test_every_family_and_task_on_three_ranks(job_for, name):
    """Three divide neither the toys' text nor most of their heads and tokens, and LongCat's has one head."""
    job = job_for(name).but(train=REVEALING | {"microBatchSize": 2, "recompute": "exceptAttention"})
    assert_alike(shared_by(job, 3).run(), job.run())


@pytest.mark.parametrize(("zero", "level"), matrix(ZERO_LAYOUTS, LEVELS), ids=str)
def test_every_zero_stage_and_level_of_recomputation(job_for, zero, level):
    job = job_for("Wan 2.1").but(train=REVEALING | {"zero": zero, "recompute": level})
    assert_alike(shared_by(job, 2).run(), job.run())


def test_two_groups_train_on_other_examples_of_two_buckets(job, clips):
    Image.new("RGB", (32, 32), "red").save(clips / "still.png")
    job = job.but(train=REVEALING | {"globalBatchSize": 4}, data={"fallbackCaption": "a"})
    assert_alike(shared_by(job, 2, ranks=4).run(), job.run())


@pytest.mark.parametrize("micro", [1, 2])
def test_a_caption_with_fewer_tokens_than_there_are_ranks(job_for, micro):
    job = job_for("Qwen-Image").but(train=REVEALING | {"microBatchSize": micro}).prepare()
    for tokens, example in enumerate(
        job.examples(), start=1
    ):  # The toy's tokenizer makes every caption long.
        text, _ = read_entry(job.cache, example.text_key)
        job.cache.delete(example.text_key)
        add_entry(job.cache, example.text_key, {name: each[-tokens:] for name, each in text.items()})
    assert_alike(shared_by(job, 3).run(), job.run())


def test_a_run_resumes_at_another_degree_which_is_chosen_so_that_no_rank_idles(job):
    job = job.but(train=REVEALING | {"globalBatchSize": 1, "steps": 3})
    resumed = job.elsewhere("resumed")
    for steps in (1, 2, 3):
        resumed.but(train={"steps": steps}, compute={"nodes": steps}).run()
        assert resumed.json(paths.RUN)["spec"]["compute"]["contextParallel"] == steps
    torch.testing.assert_close(resumed.weights(), job.run().weights(), atol=1e-6, rtol=0)
    steps = history.load_metrics(resumed.output)
    assert [each.loss for each in steps] == pytest.approx(
        [each.loss for each in history.load_metrics(job.output)]
    )


@pytest.mark.release
@pytest.mark.parametrize(("name", "level"), [("CogVideoX 1.5", "exceptAttention"), ("Wan 2.1", "all")])
def test_compiled_blocks(job_for, name, level):
    job = job_for(name).but(train=REVEALING | {"recompute": level}).run()
    shared = shared_by(job, 3).but(train={"compile": "always"}).run()
    assert shared.json(paths.RUN)["fastPaths"]["compilation"] == "blocks"
    assert_alike(shared, job)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        (
            "ModelScope",
            {"nodes": 8},
            "batch is 4, which needs 2 of its 8 ranks to share each example, and ranks cannot",
        ),
        ("Wan TI2V", {"nodes": 4, "contextParallel": 4}, "is 4, and one of 1x32x64 has only 2 tokens"),
    ],
    ids=["a UNet", "too few tokens"],
)
def test_the_scan_refuses_what_cannot_be_shared(job_for, name, changes, words):
    assert words in job_for(name).but(compute=changes).refusal()
