"""Loss masks: how they are found, and what they do to the loss."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from tests.harness.footage import clock, plain, write_clip, write_shard
from tests.harness.reference import first_losses
from tests.harness.tiers import quick_only
from vft import paths
from vft_trainer.cache.entries import read_entry


def picture(path, grey=255, size=(32, 32)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, grey).save(path)


def masks(examples):
    return {each.path: (mask := each.conditions.get("lossMask")) and mask.media.path for each in examples}


def weights(job, example):
    return read_entry(job.cache, example.conditions["lossMask"].key)[0]["weights"]


@pytest.fixture
def data(tmp_path):
    write_clip(tmp_path / "data/clips/a.mp4", plain((90, 0, 0)))
    write_clip(tmp_path / "data/clips/b.mp4", plain((0, 90, 0)))
    return tmp_path / "data"


@pytest.fixture
def job(job, data):
    return job.but(data={"source": str(data)})


@pytest.mark.parametrize(
    "name",
    [
        "clips/a-masklabel.png",
        "clips/a_mask.PNG",
        "clips/a.mask.jpg",
        "clips/masks/a.png",
        "Masks/a_mask.png",
        "masks/clips/a.png",
    ],
)
def test_a_mask_is_found_by_any_usual_name_and_is_no_clip(job, data, name):
    picture(data / name)
    examples, report = job.scan_dataset()
    assert masks(examples) == {"clips/a.mp4": name, "clips/b.mp4": None}
    assert (report.listed, report.masked, report.passed_over) == (2, 1, [])

    examples, report = job.but(data={"masks": False}).scan_dataset()
    assert (report.listed, report.masked, report.passed_over[0].example) == (2, 0, name)


def test_a_picture_of_a_mask_with_a_caption_of_its_own_is_a_clip(job, data):
    picture(data / "clips/a_mask.png")
    (data / "clips/a_mask.txt").write_text("a gas mask")
    picture(data / "clips/gone-masklabel.png")
    examples, _ = job.but(data={"fallbackCaption": "x"}).scan_dataset()
    assert masks(examples) == dict.fromkeys(["clips/a.mp4", "clips/a_mask.png", "clips/b.mp4"])


def test_a_column_wins_over_a_file_beside_the_clip(job, data):
    for name in ("clips/a-masklabel.png", "clips/b-masklabel.png", "other.png"):
        picture(data / name)
    (data / "metadata.csv").write_text("video,mask_path,text\nclips/a.mp4,other.png,a\nclips/b.mp4,,b\n")
    assert masks(job.scan_dataset()[0]) == {
        "clips/a.mp4": "other.png",
        "clips/b.mp4": "clips/b-masklabel.png",
    }


def test_a_shard_and_a_single_video_may_have_masks(job, data):
    Image.new("L", (32, 32), 255).save(png := io.BytesIO(), "PNG")
    write_shard(data / "0.tar", {"k.png": png.getvalue(), "k.mask.png": png.getvalue(), "k.txt": b"white"})
    picture(data / "clips/a-masklabel.png")
    for source, mask in [("0.tar", "0.tar/k.mask.png"), ("clips/a.mp4", "a-masklabel.png")]:
        assert [*masks(job.but(data={"source": str(data / source)}).scan_dataset()[0]).values()] == [mask]


@pytest.mark.slow
def test_a_mask_that_does_not_fit_rejects_its_clip(job, data):
    for name in "cd":
        write_clip(data / f"clips/{name}.mp4", plain((0, 0, ord(name))))
    picture(data / "clips/a_mask.png", size=(64, 32))
    write_clip(data / "clips/b_mask.mp4", plain((255, 255, 255), frames=4), caption=None)
    picture(data / "clips/c_mask.png", grey=1)
    report = job.but(data={"maxRejectedPercent": 75}).prepare().json(paths.DATASET_REPORT)
    assert [each["reason"].partition(", that ")[2] for each in report["problems"]] == [
        "is 64x32, where the clip is 32x32",
        "ends after 0.50 s, before the clip does",
        "is black all over, so nothing would be learned; white marks what counts",
    ]


@pytest.mark.slow
def test_a_mask_is_cut_and_cropped_as_its_clip(job, data):
    write_clip(data / "clips/a.mp4", plain((90, 0, 0), frames=18))
    write_clip(data / "clips/a_mask.mkv", clock(np.arange(18) / 8), caption=None)
    write_clip(data / "clips/b.mp4", plain((0, 90, 0), width=96))
    subject = Image.new("RGBA", (192, 64), (255, 255, 255, 0))
    subject.paste("white", (0, 0, 96, 64))  # The left half of what is kept of the clip.
    subject.save(data / "clips/b_mask.png")
    job = job.but(data={"windowSeconds": 1}).prepare()
    first, second, still = (weights(job, each) for each in job.examples())
    for start, mask in enumerate([first, second]):
        times = start + torch.tensor([0, 2.5, 6.5]) / 8
        torch.testing.assert_close(mask.mean(dim=(0, 2, 3)), times / 2.55, atol=0.01, rtol=0)
    torch.testing.assert_close(still, torch.tensor([1.0, 1, 0, 0]).expand(1, 3, 4, 4), atol=0.03, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", quick_only(["CogVideoX 1.5 I2V", "LTX I2V", "Qwen-Image", "ModelScope"], ["CogVideoX 1.5 I2V"])
)
def test_a_mask_weights_the_loss_and_encodes_no_video_again(job_for, data, name):
    job = job_for(name).but(train={"microBatchSize": 4}).prepare()
    unmasked = first_losses(job)
    picture(data / "clips/a-masklabel.png", grey=51)
    masked = job.elsewhere("masked").prepare()
    assert sorted((first_losses(masked) / unmasked).tolist()) == pytest.approx([0.2, 0.2, 1, 1], abs=0.01)
    (stats,) = (masked.json(entry.key) for entry in masked.output.list(paths.ENCODE_STATS))
    assert (stats["latentsEncoded"], stats["conditionsEncoded"]) == (0, 1)
