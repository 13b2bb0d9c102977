"""References that only copy their targets, and the tables of the LTX trainer (commit 400fd31)."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.harness.footage import shot, write_clip
from tests.harness.tiers import quick_only
from tests.harness.video_tasks import VideoTasks, inpainting_mask
from vft import client
from vft.runs import paths
from vft_trainer.cache.entries import read_entry
from vft_trainer.scanning.set_files import SetFiles

pytestmark = pytest.mark.slow

BUCKET = {"frames": 9, "height": 64, "width": 96}


def changed(frames, by):
    return (frames + by).clip(0, 255).astype(np.uint8)


def test_a_copy_is_rejected_even_if_it_was_encoded_again_and_a_subtle_change_is_kept(
    job_for, clips, monkeypatch
):
    job = job_for("LTX-2").but(model={"task": "videoToVideo"}, data={"buckets": [BUCKET]})
    shutil.rmtree(clips)
    frames = shot(0, 24) // 4 + 90
    retouched = frames.copy()
    retouched[-2:, 20:28, 20:28] = 0
    grain = np.random.default_rng(0).normal(0, 3, (*frames.shape[:3], 1))
    references = {
        "encoded": frames,
        "enlarged": frames.repeat(2, axis=1).repeat(2, axis=2),
        "smaller": frames[:, ::2, ::2],
        "warmer": changed(frames, np.array([5, 0, -5])),
        "grainy": changed(frames, grain),
        "retouched": retouched,
    }
    for name, reference in references.items():
        write_clip(clips / f"{name}.mp4", frames, caption=name)
        options = {"crf": "18", "qmax": "51"} if name == "encoded" else {}
        write_clip(clips / f"control/{name}.mp4", reference, caption=None, options=options)
    shutil.copy(write_clip(clips / "same.mp4", frames), clips / "control")

    examples, report = job.scan_dataset()
    assert {example.caption for example in examples} == {"smaller", "warmer", "grainy", "retouched"}
    assert {problem.path for problem in report.problems} == {"encoded.mp4", "enlarged.mp4", "same.mp4"}
    assert all("shows the same as the clip" in problem.reason for problem in report.problems)

    monkeypatch.delattr(SetFiles, "decode")
    assert job.scan_dataset()[1].problems == report.problems, "a later scan remembers"


def test_a_copy_at_another_frame_rate_is_rejected_unless_it_teaches_interpolation(job_for, clips):
    job = job_for("LTX-2").but(model={"task": "videoToVideo"}, data={"buckets": [BUCKET], "fps": 24})
    shutil.rmtree(clips)
    frames = shot(0, 30, speed=4)
    for name, rate in {"24": 24, "25": 25, "50": 50, "half": 12, "retouched": 25}.items():
        write_clip(clips / f"{name}.mp4", frames, caption=name, rate=30)
        converted = frames[np.minimum(np.round(np.arange(rate) * 30 / rate + 0.3).astype(int), 29)]
        if name == "retouched":
            converted[-1, 20:36, 20:36] = 0
        write_clip(clips / f"control/{name}.mp4", converted, caption=None, rate=rate)
    examples, report = job.scan_dataset()
    assert {example.caption for example in examples} == {"half", "retouched"}
    assert ["shows the same as the clip" in problem.reason for problem in report.problems] == [True] * 3


def test_references_are_not_trained_on_as_clips_by_a_task_that_takes_none(job, clips):
    for clip in list(clips.glob("*.mp4")):
        write_clip(clips / "control" / clip.name, shot(0, 9), caption=None)
    examples, report = job.but(data={"fallbackCaption": "a clip"}).scan_dataset()
    assert not any("control/" in example.path for example in examples)
    assert [" set model.task " in problem.reason for problem in report.problems] == [True, True]


def write_table(path, rows):
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            table = csv.DictWriter(file, rows[0])
            table.writeheader()
            table.writerows(rows)
        else:
            file.write(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))


TABLES = [
    ("dataset.json", "media_path", "reference_path"),
    ("dataset.jsonl", "video", "reference_video"),
    ("dataset.csv", "media_path", "ref_media_path"),
]


@pytest.mark.parametrize(("name", "video", "reference"), quick_only(TABLES, TABLES[:1]))
def test_the_ltx_trainers_tables_are_read_as_they_are(job_for, clips, name, video, reference):
    job = job_for("LTX-2").but(model={"task": "videoToVideo"}, data={"buckets": [BUCKET]})
    shutil.rmtree(clips)
    write_clip(clips / "videos/a.mp4", shot(0), caption=None)
    write_clip(clips / "videos/a_reference.mp4", shot(1), caption=None)
    row = {"caption": "a hill", video: "videos/a.mp4", reference: "videos/a_reference.mp4"}
    write_table(clips / name, [row | {"reference_audio": "a.wav", "audio_mask": "a.pt"}])

    (example,), report = job.scan_dataset()
    assert (example.path, example.caption) == ("videos/a.mp4", "a hill")
    assert example.conditions["controlVideo"].media.path == "videos/a_reference.mp4"
    assert report.unused_columns == ["reference_audio", "audio_mask"]


def test_inpainting_keeps_what_is_white_in_the_ltx_trainers_mask_and_needs_something_to_paint(job_for, clips):
    job = VideoTasks(job_for, clips).job("LTX 0.9.5", "inpainting").but(data={"maxRejectedPercent": 100})
    clip = min(clips.glob("*.mp4")).name
    (clips / "control_masks").rename(clips / "ours")
    write_clip(clips / "theirs.mp4", 255 - inpainting_mask(), caption=None)
    Image.new("L", (32, 32), 255).save(clips / "white.png")
    masks = {"control_mask": f"ours/{clip}"}, {"video_mask": "theirs.mp4"}, {"video_mask": "white.png"}, {}
    write_table(clips / "metadata.jsonl", [{"video": clip, "caption": str(mask)} | mask for mask in masks])

    ours, theirs = (example.conditions for example in job.prepare().examples())
    assert "lossMask" not in theirs
    cells = [
        read_entry(job.cache, conditions["controlMask"].key)[0]["new_mask"] for conditions in (ours, theirs)
    ]
    assert cells[0].equal(cells[1])
    report = json.dumps(job.json(paths.DATASET_REPORT))
    for words in ("white is kept", "is white all over", "has no control mask", "in control_masks/"):
        assert words in report


@pytest.mark.release
def test_check_names_an_inpainting_mask_with_nothing_to_paint(job_for, clips):
    job = VideoTasks(job_for, clips).job("LTX 0.9.5", "inpainting")
    clip = min(clips.glob("*.mp4")).name
    write_clip(clips / "control_masks" / clip, 0 * inpainting_mask(), caption=None)
    assert (
        f"Warning   encoding will reject 1 of the 2 clips with a mask that were sampled, such as {clip}: it"
        f" has a control mask, control_masks/{clip}, that is black all over"
    ) in "\n".join(client.check(job.file()).report.lines())
