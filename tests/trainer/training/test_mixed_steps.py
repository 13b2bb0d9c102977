"""Steps of several buckets, weights and captions give the same result however the ranks share them."""

import collections
import json

import pytest
import torch
from PIL import Image

from tests.harness.footage import plain, write_clip
from tests.harness.reference import parts_of, plain_pytorch, view_of
from tests.harness.tiers import quick_only
from vft.runs import paths
from vft_trainer.cache.entries import read_entry

pytestmark = pytest.mark.slow


@pytest.fixture
def mixed(job_for, clips):
    """Each step has three buckets, so that its micro-batches are neither full nor even among two ranks."""
    write_clip(clips / "wide.mp4", plain((9, 90, 9), width=64), caption=None)
    Image.new("RGB", (32, 32), "red").save(clips / "still.png")
    Image.new("L", (32, 32), 128).save(clips / "still-masklabel.png")
    names = [*sorted(path.name for path in clips.glob("*.mp4")), "still.png"]
    rows = [
        {"video": name, "caption": ["a disc", "a square"], "weight": 1 + n} for n, name in enumerate(names)
    ]
    (clips / "metadata.json").write_text(json.dumps(rows))
    buckets = [{"frames": 9, "height": 32, "width": width} for width in (32, 64)]
    return job_for("Wan 2.1").but(data={"buckets": buckets}, train={"steps": 3, "microBatchSize": 2})


LAYOUTS = [{"stage": stage} for stage in range(4)] + [
    {"stage": 2, "offload": "optimizer"},
    {"stage": 3, "offload": "all"},
]


@pytest.mark.parametrize("zero", quick_only(LAYOUTS, LAYOUTS[2:4]), ids=str)
def test_two_ranks_train_as_plain_pytorch_does(mixed, zero):
    job = mixed.but(train={"zero": zero}, compute={"nodes": 2}).run()
    reference = plain_pytorch(job)
    steps = [json.loads(line) for line in job.output.read(paths.METRICS).splitlines()][1:]
    assert [step["loss"] for step in steps] == pytest.approx(reference.losses, rel=1e-4)
    assert [step["gradientNorm"] for step in steps] == pytest.approx(reference.norms, rel=1e-3)


def test_dropout_and_a_resume_do_not_depend_on_the_ranks(mixed):
    job = mixed.but(train={"lora": {"dropout": 0.3}})
    resumed = job.elsewhere("resumed")
    resumed.but(train={"steps": 1}, compute={"nodes": 2}).run()
    torch.testing.assert_close(resumed.run().weights(), job.run().weights(), atol=2e-6, rtol=0)


def test_each_step_draws_one_of_a_clips_captions(job, clips):
    for caption in clips.glob("*.txt"):
        caption.write_text("a red square\n\n[trigger] disc\r\n")
    job = job.but(data={"captionPerLine": True, "triggerWord": "blue"}, train={"steps": 20}).prepare()
    captions = job.examples()[0].captions
    assert [each.text for each in captions] == ["blue a red square", "blue disc"]
    texts = [read_entry(job.cache, each.key)[0]["embeddings"] for each in captions]
    drawn = collections.Counter(
        [torch.equal(view_of(batch).inputs.text["embeddings"][0], text) for text in texts].index(True)
        for step in parts_of(job).batches.after(0)
        for batch in step
    )
    assert drawn[0] + drawn[1] == 80
    assert min(drawn.values()) > 25
