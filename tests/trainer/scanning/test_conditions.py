"""Control videos and references, where other trainers' users have them."""

import json

import pytest
import torch
from PIL import Image

from tests.harness.footage import numbered, plain, write_clip
from vft.runs import paths
from vft_trainer.cache.entries import read_entry

pytestmark = pytest.mark.slow

CLIP = plain((9, 9, 9), frames=16, width=64)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def job_on(job_for, data):
    return lambda name, **more: job_for(name).but(
        data={"source": str(data), "maxRejectedPercent": 100} | more
    )


def add(data, *names):
    for name in names:
        (file := data / name).parent.mkdir(exist_ok=True)
        if file.suffix == ".mp4":
            write_clip(file, CLIP, caption=None)
        elif file.suffix == ".txt":
            file.write_text("a caption")
        else:
            Image.new("RGB", (64, 32), "white").save(file)


def conditions_of(job):
    (example,) = job.prepare().examples()
    return {role: each.media.path for role, each in example.conditions.items() if each.media}


def problems_of(job):
    job.prepare()
    return {each["path"]: each["reason"] for each in job.json(paths.DATASET_REPORT)["problems"]}


CONTROLLED = {"controlVideo": "c.mp4", "controlMask": "m.mp4", "reference1": "r.png"}
TWO = {"reference1": "r.png", "reference2": "s.png"}


@pytest.mark.parametrize(
    ("name", "row", "expected"),
    [
        (
            "Wan VACE",
            {
                "video": "a.mp4",
                "vace_video": "c.mp4",
                "vace_video_mask": "m.mp4",
                "vace_reference_image": "r.png",
            },
            CONTROLLED,
        ),
        ("Wan VACE", {"video_path": "a.mp4", "control_path": "c.mp4"}, {"controlVideo": "c.mp4"}),
        ("Wan FLF2V", {"video": "a.mp4", "end_image": "r.png"}, {"lastFrame": "r.png"}),
        ("Qwen-Image-Edit Plus", {"image": "a.png", "edit_image": ["r.png", "s.png"]}, TWO),
        (
            "Qwen-Image-Edit Plus",
            {"image_path": "a.png", "control_path_1": "s.png", "control_path_0": "r.png"},
            TWO,
        ),
        ("LongCat-Image-Edit", {"img_path": "a.png", "ref_img_path": "r.png"}, {"reference1": "r.png"}),
    ],
    ids=[
        "DiffSynth's VACE",
        "musubi's control",
        "DiffSynth's last frame",
        "DiffSynth's edit",
        "musubi's edit",
        "LongCat's",
    ],
)
def test_a_tables_columns(job_on, data, name, row, expected):
    add(data, "a.mp4", "a.png", "c.mp4", "m.mp4", "r.png", "s.png")
    (data / "metadata.jsonl").write_text(json.dumps(row | {"prompt": "a caption"}))
    assert conditions_of(job_on(name)) == expected


@pytest.mark.parametrize(
    ("name", "clip", "expected", "settings"),
    [
        ("Wan VACE", "videos/a.mp4", {"controlVideo": "control/a.mp4", "reference1": "references/a.jpg"}, {}),
        ("Wan VACE", "a.mp4", {"controlVideo": "depth/a.mp4"}, {"controlFolder": "depth"}),
        (
            "Qwen-Image-Edit Plus",
            "a.png",
            {"reference1": "control/a_2.png", "reference2": "control/a_10.png"},
            {},
        ),
        (
            "Qwen-Image-Edit Plus",
            "target/a.png",
            {"reference1": "control_1/a.png", "reference2": "control_2/a.jpg"},
            {},
        ),
    ],
)
def test_parallel_folders(job_on, data, name, clip, expected, settings):
    add(data, clip, f"{clip[:-4]}.txt", *expected.values())
    job = job_on(name, **settings)
    assert (conditions_of(job), problems_of(job)) == (expected, {})


def test_a_control_video_that_is_missing_or_does_not_match_rejects_its_clip(job_on, data):
    reasons = {
        "none": "has no control video",
        "short": "ends after 0.50 s, before the clip does",
        "square": "is 32x32, where the clip is 64x32",
        "slow": "lasts 4.00 s at 4 fps, where the clip lasts 2.00 s at 8",
        "still": "is a picture, where the clip is a video",
        "empty": "has a control video, control/empty.mp4, that is empty",
    }
    for name in ("good", *reasons):
        write_clip(data / f"{name}.mp4", CLIP)
    add(data, "control/good.mp4", "control/still.png")
    (data / "control/empty.mp4").touch()
    for name, frames, rate in [("short", CLIP[:4], 8), ("square", CLIP[:, :, :32], 8), ("slow", CLIP, 4)]:
        write_clip(data / f"control/{name}.mp4", frames, rate=rate, caption=None)
    found = problems_of(job_on("Wan VACE"))
    assert len(found) == len(reasons)
    assert all(words in found[f"{name}.mp4"] for name, words in reasons.items()), found


def test_an_edit_with_too_many_references_is_rejected(job_on, data):
    add(data, "a.png", "a.txt", "control/a.png", "b.png", "b.txt", "control/b_0.png", "control/b_1.png")
    assert (
        "2 reference pictures, and this model takes 1" in problems_of(job_on("LongCat-Image-Edit"))["b.png"]
    )


def test_a_control_video_is_cut_and_cropped_as_its_target(job_on, data):
    """It is the clip itself here, so each window's control must encode to that window's latent."""
    frames = numbered(60, grain=30)
    write_clip(data / "a.mp4", frames, rate=12)
    write_clip(data / "control/a.mkv", frames, rate=12, caption=None)
    (data / "metadata.csv").write_text("video,caption,control,start,end\na.mp4,a,control/a.mkv,1.3,4\n")
    job = job_on("Wan VACE", windows="all").but(validation={"holdoutClips": 0}).prepare()
    assert len(job.examples()) == 2
    for example in job.examples():
        target, control = (
            read_entry(job.cache, key)[0]
            for key in (example.target.key, example.conditions["controlVideo"].key)
        )
        torch.testing.assert_close(control["reactive"], target["mean"], atol=1e-3, rtol=0)
