"""Tables of preferred and rejected clips."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.harness.footage import (
    plain,
    write_clip,
    write_clip_that_breaks_halfway,
    write_clip_that_overstates_its_length,
)
from tests.harness.pairs import DISC, SQUARE, preferring, write_pairs
from tests.harness.stored_runs import command
from tests.harness.tiers import quick_only
from vft.protocol.stages import Stage
from vft.runs import cache, paths
from vft_trainer.commands import contact_sheet

pytestmark = pytest.mark.slow


@pytest.fixture
def job(job, toy_folder):
    return job.but(
        model={"source": str(toy_folder("Wan 2.1"))},
        data={"buckets": [{"frames": 9, "height": 32, "width": 32}], "fps": 8, "textTokens": 16},
    )


def with_table(job, header, *rows):
    table = write_pairs(job.folder / "clips", *rows, header=header.split(","))
    return job.but(data={"source": str(table)}, train={"preference": {}})


def names(examples):
    return [tuple(clip.path for clip in example.clips) for example in examples]


HEADERS = [
    "chosen,rejected,prompt",
    "Winner,Loser,caption",
    "video,rejected,caption",
    "preferred_video,Rejected Video,text",
    "chosen_path,rejected_path,prompt",
]


@pytest.mark.parametrize("header", quick_only(HEADERS, HEADERS[1:3]))
def test_the_usual_names_of_the_columns_are_known(job, header):
    examples, report = with_table(job, header, (SQUARE, DISC)).scan_dataset()
    assert (names(examples), report.unused_columns) == ([(SQUARE, DISC)], [])


def test_two_columns_that_may_have_the_preferred_clip_are_refused_until_one_is_named(job):
    job = with_table(job, "video,chosen,rejected,caption", (DISC, SQUARE, DISC))
    assert "has the columns video and chosen, and either may list" in job.refusal()
    examples, report = job.but(data={"videoColumn": "chosen"}).scan_dataset()
    assert (names(examples), report.unused_columns) == ([(SQUARE, DISC)], ["video"])


def test_without_preferences_the_rejected_column_is_named_as_unused(job):
    examples, report = preferring(job, (SQUARE, DISC)).but(train={"preference": None}).scan_dataset()
    assert (names(examples), report.unused_columns) == ([(SQUARE,)], ["rejected"])
    assert "which is not used without train.preference" in report.index_warnings[0]


def test_preferences_without_pairs_are_refused(job):
    assert "train.preference needs a table" in job.but(train={"preference": {}}).refusal()
    refusal = with_table(job, "video,caption", (SQUARE,)).refusal()
    assert "has no column of rejected clips, which train.preference needs" in refusal


def test_each_unusable_pair_is_reported_with_its_cause(job, clips):
    shutil.copy(clips / SQUARE, clips / "copy.mp4")
    write_clip(clips / "short.mp4", plain((9, 9, 9), frames=5))
    write_clip(clips / "wide.mp4", plain((9, 9, 9), width=64))
    Image.new("RGB", (32, 32)).save(clips / "still.png")
    (clips / "empty.mp4").touch()
    write_clip_that_breaks_halfway(clips / "broken.mp4")
    write_clip_that_overstates_its_length(clips / "boastful.mkv", frames=5)
    causes = {
        "": "has no rejected clip in pairs.csv line 3",
        json.dumps([DISC, "wide.mp4"]): "has 2 rejected clips in pairs.csv line 4; give each pair a row",
        SQUARE: f"{SQUARE}, that is the same as the clip that is preferred to it",
        "copy.mp4": "copy.mp4, that is the same as the clip",
        "short.mp4": "has a rejected clip, short.mp4, that lasts 0.6",
        "wide.mp4": "wide.mp4, that is 64x32, where the clip is 32x32",
        "still.png": "still.png, that is a picture, where the clip is a video",
        "empty.mp4": "has a rejected clip, empty.mp4, that ",
        "broken.mp4": "has a rejected clip, broken.mp4, that ",
        "boastful.mkv": "has a rejected clip, boastful.mkv, that ",
        "gone.mp4": "is listed, but there is no such file",
    }
    job = preferring(job, (SQUARE, DISC), *((SQUARE, rejected) for rejected in causes))
    assert "more than data.maxMissingPercent (0): gone.mp4 is listed" in job.refusal()
    job = job.but(data={"maxMissingPercent": 100, "maxRejectedPercent": 100}).prepare()
    report = job.json(paths.DATASET_REPORT)
    assert names(job.examples()) == [(SQUARE, DISC)]
    assert (report["listed"], report["missing"]) == (1 + len(causes), 1)
    for cause in causes.values():
        assert sum(cause in problem["reason"] for problem in report["problems"]) == 1, cause


def test_a_pair_is_as_long_as_its_shorter_clip(job, clips):
    write_clip(clips / "long.mp4", plain((9, 9, 9), frames=40))
    write_clip(clips / "half.mp4", plain((99, 9, 9), frames=20, height=64, width=64))
    job = preferring(job, ("long.mp4", "half.mp4"), (SQUARE, "long.mp4")).but(data={"windows": "all"})
    assert names(job.scan_dataset()[0]) == [
        ("long.mp4", "half.mp4"),
        ("long.mp4#t=1.125", "half.mp4#t=1.125"),
        (SQUARE, "long.mp4"),
    ]


def test_a_clip_in_several_pairs_is_encoded_once_and_a_changed_pair_is_noticed(job, clips):
    write_clip(clips / "c.mp4", plain((9, 9, 9)))
    rows = [(SQUARE, DISC), (SQUARE, "c.mp4"), (DISC, "c.mp4")]
    job = preferring(job, *rows).prepare()
    assert names(job.examples()) == rows
    assert len(list(job.cache.list(cache.LATENTS))) == 3
    assert not job.elsewhere("plain").but(train={"preference": None}).stage(Stage.SCAN).plan.encode_pods
    warning = preferring(job, *rows[:2], (DISC, SQUARE)).stage(Stage.SCAN).plan.input_warning
    assert f"1 clip changed, such as {DISC}" in warning


@pytest.mark.release
def test_a_listed_first_frame_is_the_pairs_and_else_each_clip_has_its_own(job, toy_folder, clips):
    Image.new("RGB", (32, 32), "white").save(clips / "first.png")
    job = with_table(job, "chosen,rejected,image,caption", (SQUARE, DISC, "first.png"), (DISC, SQUARE, ""))
    listed, own = (
        job.but(model={"source": str(toy_folder("Wan 2.1 I2V"))}, data={"textTokens": None})
        .prepare()
        .examples()
    )
    assert names([listed]) == [(SQUARE, DISC)]
    assert [len({clip.conditions["firstFrame"].key for clip in pair.clips}) for pair in (listed, own)] == [
        1,
        2,
    ]


@pytest.mark.release
def test_a_runs_own_samples_can_be_the_pairs(job):
    rendering = {"seeds": [0, 1], "steps": 2}
    first = job.but(train={"steps": 1}, validation={"prompts": [{"text": "a"}], "rendering": rendering}).run()
    folder = first.output.local_path("")
    samples = sorted(str(file.relative_to(folder)) for file in (folder / paths.samples(1)).glob("*.mp4"))
    write_pairs(folder, samples, name="choices.csv")
    taste = job.elsewhere("taste").but(data={"source": str(folder)}, train={"preference": {}})
    assert names(taste.prepare().examples()) == [tuple(samples)]


@pytest.mark.release
def test_the_contact_sheet_and_a_prepared_table_have_both_clips(job, clips, tmp_path):
    write_clip(clips / "green.mp4", plain((0, 255, 0)))
    job = preferring(job, (SQUARE, "green.mp4"), (SQUARE, DISC))
    command("check", job.file(), "--sheet", tmp_path / "sheet.png")
    under_the_first = contact_sheet.HEADING + 300, contact_sheet.MARGIN + 100
    assert np.asarray(Image.open(tmp_path / "sheet.png"))[under_the_first] == pytest.approx(
        [0, 255, 0], abs=9
    )

    command("prepare", job.file(), tmp_path / "prepared.csv")
    examples, report = job.but(data={"source": str(tmp_path / "prepared.csv")}).scan_dataset()
    assert [each.latent_keys for each in examples] == [each.latent_keys for each in job.scan_dataset()[0]]
    assert report.unused_columns == []
