"""Loss masks: how they are found, and what they do to the loss."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

from tests.harness.footage import clock, plain, write_clip, write_shard
from tests.harness.reference import first_losses
from tests.harness.tiers import quick_only
from vft import client
from vft.runs import paths
from vft_trainer.cache.entries import read_entry
from vft_trainer.runtime.hashing import short_digest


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
        "masks/a.mp4.png",
        "clips/a.mp4_mask.png",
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


def test_a_cell_that_says_there_is_no_mask_gives_none(job, data):
    cells = ["n/a", "None", "-", float("nan"), "yes"]
    rows = [{"video": "clips/a.mp4", "caption": str(cell), "mask": cell} for cell in cells]
    (data / "a.json").write_text(json.dumps(rows))
    examples, report = job.but(data={"source": str(data / "a.json")}).scan_dataset()
    assert [example.conditions for example in examples] == [{}] * 4
    (problem,) = report.problems
    assert problem.reason.endswith("if its column means something else, name it in data.ignoreColumns")


def test_a_shard_and_a_single_video_may_have_masks(job, data):
    Image.new("L", (32, 32), 255).save(png := io.BytesIO(), "PNG")
    write_shard(data / "0.tar", {"k.png": png.getvalue(), "k.mask.png": png.getvalue(), "k.txt": b"white"})
    picture(data / "clips/a-masklabel.png")
    picture(data / "clips/b.mp4_mask.png")
    for source, mask in [
        ("0.tar", "0.tar/k.mask.png"),
        ("clips/a.mp4", "a-masklabel.png"),
        ("clips/b.mp4", "b.mp4_mask.png"),
    ]:
        assert [*masks(job.but(data={"source": str(data / source)}).scan_dataset()[0]).values()] == [mask]


@pytest.mark.parametrize("folder", ["clips_masks", "Video Masks", "segmentation"])
def test_masks_in_another_folder_are_never_trained_on(job, data, folder):
    for name in ("a", "b", "deleted"):
        picture(data / f"{folder}/{name}.png")
    job = job.but(data={"fallbackCaption": "a clip"})
    examples, report = job.scan_dataset()
    assert [*masks(examples)] == ["clips/a.mp4", "clips/b.mp4"]
    assert {problem.reason.partition("; ")[2] for problem in report.problems} == {
        f"set data.maskFolder: {folder}, or if they are clips, make that folder a set of its own"
    }
    examples, report = job.but(data={"maskFolder": folder}).scan_dataset()
    assert masks(examples) == {f"clips/{name}.mp4": f"{folder}/{name}.png" for name in "ab"}
    assert (report.problems, report.passed_over[0].example) == ([], f"{folder}/deleted.png")


@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        ("clips_masks/a.mp4.png", {}, "; set data.maskFolder: clips_masks,"),
        ("masks/mask_a.png", {}, "; give each its clip's very name"),
        ("masks/a/00000.png", {}, "; join the frames in each of its folders into a video"),
        ("mattes/a.png", {"maskFolder": "first"}, "; give their clips a set of their own"),
    ],
)
def test_a_mask_that_cannot_be_paired_is_rejected_with_what_would_pair_it(job, data, name, settings, advice):
    picture(data / name)
    if settings:
        picture(data / "first/b.png")
    examples, report = job.but(data={"fallbackCaption": "a clip", **settings}).scan_dataset()
    assert [*masks(examples)] == ["clips/a.mp4", "clips/b.mp4"]
    assert advice in report.problems[0].reason


def test_a_mask_goes_to_no_namesake_of_its_clip_and_is_no_clip_without_one(job, data):
    write_clip(data / "takes/a.mp4", plain((0, 0, 90)))
    picture(data / "clips_masks/a.png")
    examples, _ = job.but(data={"maskFolder": "./clips_masks/"}).scan_dataset()
    assert masks(examples) == {"clips/a.mp4": "clips_masks/a.png", "clips/b.mp4": None, "takes/a.mp4": None}
    picture(data / "clips_masks/deleted.png")
    (data / "clips_masks").rename(data / "masks")
    assert job.but(data={"fallbackCaption": "a clip"}).scan_dataset()[1].listed == 3


def test_a_mask_folder_without_masks_is_refused(job):
    assert (
        "data/mask, has no picture or video with a clip's name"
        in job.but(data={"maskFolder": "mask"}).refusal()
    )
    assert "holds the clips themselves" in job.but(data={"maskFolder": ".."}).refusal()


@pytest.mark.slow
def test_a_set_may_have_its_masks_beside_its_source(job, data, s3):
    picture(data / "clips_masks/a.png", grey=51)
    url = s3.put_folder(data, f"{s3.new_bucket()}/data")
    sets = [
        {"source": f"{url}/clips/", "maskFolder": "../clips_masks"},
        {"source": f"{url}/clips/a.mp4", "maskFolder": f"{url}/clips_masks"},
        {"source": str(data / "clips"), "maskFolder": f"{url}/clips_masks/"},
    ]
    job = job.but(data={"source": None, "sets": sets}, storage={"endpoint": s3.endpoint}).prepare()
    masked = [example for example in job.examples() if example.conditions]
    assert [weights(job, example).mean() for example in masked] == pytest.approx([0.2] * 3, abs=0.01)


@pytest.mark.slow
def test_the_ltx_trainers_mask_is_inverted_in_its_own_tables_alone(job, data, tmp_path):
    picture(data / "keep.png", grey=204)
    reports = {}
    for column, weight in [("video", 0.8), ("media_path", 0.2)]:
        rows = [{column: "clips/a.mp4", "video_mask": "keep.png", "caption": "a"}]
        (data / "dataset.json").write_text(json.dumps(rows))
        job = job.elsewhere(column).but(data={"source": str(data / "dataset.json")}).prepare()
        assert weights(job, job.examples()[0]).mean() == pytest.approx(weight, abs=0.01)
        (reports[column],) = job.json(paths.DATASET_REPORT)["warnings"]
    assert "its video_mask is inverted: black counts in the loss" in reports["media_path"]
    assert "if it was made for the LTX trainer, in which black does, rename" in reports["video"]

    client.prepare(job.file(), tmp_path / "prepared.csv")
    (again,), _ = job.but(data={"source": str(tmp_path / "prepared.csv")}).scan_dataset()
    assert again.latent_keys == job.examples()[0].latent_keys


@pytest.mark.parametrize(
    ("name", "video", "is_inverted"),
    [("dataset.jsonl", "video", True), ("metadata.jsonl", "video", False), ("dataset.jsonl", "path", False)],
)
def test_ltx_2_knows_that_trainers_newer_tables_by_their_name(job_for, data, name, video, is_inverted):
    picture(data / "keep.png", grey=204)
    (data / name).write_text(json.dumps({video: "clips/a.mp4", "video_mask": "keep.png", "caption": "a"}))
    (example,), report = job_for("LTX-2").but(data={"source": str(data / name)}).scan_dataset()
    assert example.conditions["lossMask"].is_inverted == is_inverted
    assert any("video_mask is inverted" in warning for warning in report.warnings) == is_inverted


@pytest.mark.slow
@pytest.mark.parametrize("table_folder", [".", "clips"])
def test_a_prepared_table_keeps_masks_from_outside_its_folder(job, data, tmp_path, table_folder):
    picture(tmp_path / "mattes/a.png")
    job = job.but(data={"source": str(data / "clips"), "maskFolder": "../../mattes"})
    (table,) = client.prepare(job.file(), data / table_folder / "prepared.csv").tables
    assert table.settings["source"] == str(table.file)
    examples, _ = job.but(data=table.settings).scan_dataset()
    assert [bool(mask) for mask in masks(examples).values()] == [True, False]


@pytest.mark.slow
def test_coloured_labels_count_in_full_and_greys_keep_their_levels_and_keys(job_for, data):
    labels = np.arange(4, dtype=np.uint8).repeat(8)[None].repeat(32, axis=0)
    palette = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0], [0, 0, 64]], np.uint8)
    write_clip(data / "clips/c.mp4", plain((0, 0, 90)))
    for name in "abc":
        write_clip(data / f"control/{name}.mp4", plain((ord(name), 9, 9)), caption=None)
    for folder in ("masks", "control_masks"):
        picture(data / f"{folder}/c.png", grey=51)
        mask = Image.fromarray(labels)
        mask.putpalette(palette.tobytes())
        mask.save(data / f"{folder}/a.png")
        frames = palette[labels][None].repeat(9, axis=0)
        frames[0] = 0  # The objects come later.
        write_clip(data / f"{folder}/b.mkv", frames, caption=None, pix_fmt="yuv444p")
    job = job_for("Wan VACE").but(data={"source": str(data)}).prepare()
    for example, row in zip(job.examples(), ([0, 1, 1, 1], [0, 1, 1, 1], [0.2] * 4), strict=True):
        cells = read_entry(job.cache, example.conditions["controlVideo"].key)[0]["cells"] / 255
        for mask in (weights(job, example), cells):
            quarters = mask[:, -1].mean(dim=(0, 1)).view(4, -1).mean(dim=1)
            assert quarters.tolist() == pytest.approx(row, abs=0.01)
        condition = example.conditions["lossMask"]
        plain_name = short_digest([(condition.media.identity, 0)], (0.0, 8.0))
        assert (plain_name in condition.key) == (example.path == "clips/c.mp4")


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
        "is black all over the window's crop, so nothing would be learned; white marks what counts",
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
    shares = []
    for left in (0, 16):
        half = Image.new("L", (32, 32))
        half.paste(255, (left, 0, left + 16, 32))
        half.save(data / "clips/b-masklabel.png")
        masked = job.elsewhere(f"masked-{left}").prepare()
        shares.append(first_losses(masked) / unmasked)
    # An even grey changes nothing, and the mean errors of two halves average to that of the whole.
    assert ((shares[0] - 1).abs() < 1e-4).sum() == 2
    assert ((shares[0] + shares[1]) / 2).tolist() == pytest.approx([1] * 4, abs=1e-3)
    (stats,) = (masked.json(entry.key) for entry in masked.output.list(paths.ENCODE_STATS))
    assert (stats["latentsEncoded"], stats["conditionsEncoded"]) == (0, 1)
