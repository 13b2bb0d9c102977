"""A table that is saved from a review gives a real scan exactly the windows that the review has kept."""

import csv
import io
import json
import shutil
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

from tests.harness.footage import (
    frames_of,
    plain,
    shot,
    write_clip,
    write_clip_that_breaks_halfway,
    write_shard,
)
from tests.harness.pairs import DISC, SQUARE, preferring
from tests.harness.scanned_footage import own_cache_folder  # noqa: F401
from tests.harness.stored_runs import contents
from vft import client
from vft.client import UserError
from vft.runs import paths

pytestmark = pytest.mark.slow

UNTIDY = [
    *("=1+1", "+cmd|' /C calc'!A0", "@SUM(A1)", "-", "007", "1/2", "TRUE", "'=quoted", "'tis", "n/a"),
    *('["a", "b"]', "['it breaks off", "[1, 2]", "[]", '"all in quotes"', 'a "b", c;d', "x.mp4,y", '"'),
    *("<script>alert(1)</script>", "猫が走る 🐈", "\u202eright to left", "back\\slash", "sep=;", "video"),
]


def prepared(job):
    return client.open_footage(client.prepare(job.file(), job.folder / "prepared.csv").footage)


def by_name(footage):
    return {window.name: window for window in footage.windows(limit=1000).windows}


def on_tables(job, saved):
    """The job as the page says to change it."""

    def changed(data, table):
        return {name: value for name, value in data.items() if name not in table.outdated} | table.settings

    data = job.settings["data"]
    if "sets" in data:
        sets = [changed(*pair) for pair in zip(data["sets"], saved.tables, strict=False)]
        job = job.but(data={"sets": sets})
    else:
        job = job.but()
        job.settings["data"] = changed(data, *saved.tables)
    return job.elsewhere("edited")


def scan_of_tables(job, footage):
    examples, report = on_tables(job, footage.save_tables()).scan_dataset()
    assert (report.problems, report.left_out, report.filtered_out, report.unused_columns) == ([], 0, 0, [])
    return examples


def test_only_the_edited_windows_differ_in_a_scan_of_the_table(job, films, clips):
    rows = [
        {"video": "a.mp4", "words": ["[trigger]s pan", "again"], "weight": 0.3, "mask": "mask.png"},
        {"video": "b.mp4", "words": "zqx tilts", "repeats": 2},
    ]
    (films / "metadata.json").write_text(json.dumps(rows))
    Image.fromarray(np.tril(np.full((64, 96), 255, np.uint8))).save(films / "mask.png")
    sets = [
        {"source": str(films), "captionColumn": "words", "windows": "shots", "lossWeight": 3, "repeats": 2},
        {"source": str(clips), "triggerWord": "", "mirror": True},
    ]
    job = job.but(data={"source": None, "sets": sets, "triggerWord": "zqx"})
    before = contents(films), contents(clips)
    footage = prepared(job)
    windows = by_name(footage)
    footage.leave_out(windows["films: a.mp4#t=2.5"].id)
    footage.set_captions(windows["films: b.mp4"].id, ["a zqxy thing", "a [trigger] waves", "zqx stays"])
    footage.set_captions(windows[f"clips: {DISC}"].id, "[trigger], a disc")

    original = [example for example in job.scan_dataset()[0] if example.path != "a.mp4#t=2.5"]
    scanned = scan_of_tables(job, footage)
    differing = [(old, new) for old, new in zip(original, scanned, strict=True) if old != new]
    assert [[caption.text for caption in new.captions] for _, new in differing] == [
        ["zqx a zqxy thing", "a zqx waves", "zqx stays"],
        ["a disc"],
    ]
    for old, new in differing:
        assert replace(new, caption=old.caption, text_key=old.text_key, other_captions=()) == old
    assert (contents(films), contents(clips)) == before

    frame = frames_of(io.BytesIO(footage.clip(windows["films: a.mp4"].id, "lossMask").content))[0].astype(int)
    assert frame[2, -2, 0] - frame[2, -2, 1] > 120  # Magenta, where the mask is black.
    assert footage.measures(windows["films: a.mp4"].id).keys() == {"motion", "sharpness", "brightness"}


def test_captions_come_back_exactly_and_stay_text_in_a_spreadsheet(job, films):
    job = job.but(data={"source": str(films), "windowSeconds": 0.25, "fallbackCaption": "a film"})
    footage = prepared(job)
    wanted = [[caption] for caption in UNTIDY] + [UNTIDY, UNTIDY[10:]]
    for window, captions in zip(footage.windows().windows, wanted, strict=False):
        footage.set_captions(window.id, captions)
    scanned = scan_of_tables(job, footage)
    assert [[caption.text for caption in example.captions] for example in scanned[: len(wanted)]] == wanted
    rows = csv.reader(io.StringIO(footage.read_table("table-0001.csv").decode("utf-8-sig")))
    assert not [cell for row in rows for cell in row if cell.startswith(tuple("=+-@\t"))]


def test_what_is_brought_back_is_in_the_run_and_what_cannot_be_says_why(job, tmp_path):
    data = tmp_path / "data"
    bars = np.pad(shot(1, 9, height=48), ((0, 0), (8, 8), (0, 0), (0, 0)))
    write_clip(data / "a.mp4", bars, caption="first")
    write_clip(data / "copy.mp4", bars, caption="second", options={"crf": "9"})
    write_clip(data / "still.mp4", shot(2, 9, speed=0), caption="third")
    write_clip(data / "wordless.mp4", shot(3, 9), caption=None)
    write_clip(data / "short.mp4", shot(4, 3))
    settings = {
        "leaveOut": ["duplicate"],
        "filters": [{"column": "Motion", "min": 0.2}],
        "cropBlackBars": True,
    }
    job = job.but(data={"source": str(data), "triggerWord": "zqx", "maxRejectedPercent": 100} | settings)
    footage = prepared(job)
    windows = {name: window.id for name, window in by_name(footage).items()}
    assert footage.windows().counts["kept"] == 1
    assert [window.name for window in footage.windows(search="zqx third").windows] == ["still.mp4"]
    assert footage.measures(windows["still.mp4"])["motion"] < 0.2

    assert footage.bring_back(windows["copy.mp4"]).facts.crop == "96x48+0+8"
    assert footage.bring_back(windows["still.mp4"]).captions == ["zqx third"]
    with pytest.raises(UserError, match=r"short\.mp4 cannot be brought back: it lasts 0\.4 s"):
        footage.bring_back(windows["short.mp4"])
    with pytest.raises(UserError, match="has no caption; write one, and then bring it back"):
        footage.bring_back(windows["wordless.mp4"])
    assert footage.set_captions(windows["wordless.mp4"], "fourth").state == "kept"
    with pytest.raises(UserError, match="has no caption of its own"):
        footage.set_captions(windows["wordless.mp4"], None)

    (tmp_path / "prepared.csv").unlink()
    sealed = on_tables(job, prepared(job).save_tables()).prepare().examples()
    assert [example.caption for example in sealed] == ["zqx first", "zqx second", "zqx third", "zqx fourth"]
    assert sealed[1].duplicates  # The split can still tell that it is a copy.


@pytest.mark.release
def test_a_clip_that_the_encoder_rejected_comes_back_only_once_it_is_mended(job, clips):
    write_clip_that_breaks_halfway(clips / "broken.mp4")
    job = job.but(data={"maxRejectedPercent": 100}, validation={"holdoutClips": 1}).prepare()
    footage = client.open_footage(job.output.url())
    assert footage.windows().counts["heldOut"] == 1
    broken = by_name(footage)["broken.mp4"]
    with pytest.raises(UserError, match="cannot be brought back"):
        footage.bring_back(broken.id)
    write_clip(clips / "broken.mp4", plain((9, 99, 9)))
    footage.bring_back(broken.id)
    again = on_tables(job, footage.save_tables()).run()
    assert (len(again.examples()), again.json(paths.RESULT)["latentsEncoded"]) == (3, 1)


@pytest.mark.release
@pytest.mark.parametrize("toy", ["LTX-2 I2V", "Wan VACE", "Qwen-Image-Edit Plus"])
def test_conditions_and_sound_are_shown_and_keep_their_keys(job_for, toy):
    job = job_for(toy)
    footage = prepared(job)
    assert scan_of_tables(job, footage) == job.scan_dataset()[0]
    window = footage.windows().windows[0]
    listed = [role for role, file in window.facts.conditions.items() if file]
    shown = [footage.clip(window.id, view) for view in (None, *listed)]
    assert len({clip.content for clip in shown}) == len(shown)
    assert window.facts.has_sound == (toy == "LTX-2 I2V") == (not listed)
    if window.facts.has_sound:
        with av.open(io.BytesIO(shown[0].content)) as container:
            sound = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
            hertz = np.abs(np.fft.rfft(sound)).argmax() * container.streams.audio[0].rate / len(sound)
        assert hertz == pytest.approx(300, abs=5)


@pytest.mark.release
def test_pairs_that_share_a_clip_are_edited_apart(job_for, clips):
    write_clip(clips / "third.mp4", plain((200, 9, 9)))
    job = preferring(job_for("Wan 2.1"), (SQUARE, DISC), (SQUARE, "third.mp4"))
    footage = prepared(job)
    first, second = footage.windows().windows
    footage.leave_out(first.id)
    assert scan_of_tables(job, footage) == job.scan_dataset()[0][1:]
    assert frames_of(io.BytesIO(footage.clip(second.id, "rejected").content))[..., 0].mean() > 190


@pytest.mark.release
def test_derived_buckets_and_odd_rates_keep_their_keys_from_a_job_with_relative_paths(job, tmp_path):
    write_clip(tmp_path / "data/wide.mp4", shot(1, 100), rate=30)
    write_clip(tmp_path / "data/tall.mp4", shot(2, 90, height=96, width=64), rate=25)
    data = {"resolutions": [48], "frames": [9, 17], "fps": 23.976, "windows": "all"}
    relative = job.but(data=data | {"source": "./data"}, storage={"output": "./output"})
    job = job.but(data=data | {"source": str(tmp_path / "data")})
    footage = prepared(relative)
    assert footage.thumbnail(footage.windows().windows[0].id).media_type == "image/jpeg"
    assert scan_of_tables(job, footage) == job.scan_dataset()[0]


@pytest.mark.release
def test_our_folder_among_the_clips_is_no_part_of_them_and_a_users_folder_is_left_alone(job, clips, tmp_path):
    table = clips / "prepared.csv"
    footage = client.open_footage(client.prepare(job.file(), table).footage)
    footage.leave_out(footage.windows().windows[0].id)
    names = [footage.save_tables().tables[0].name for _ in range(2)]
    assert names == ["table-0001.csv", "table-0002.csv"]
    table.unlink()
    examples, report = job.scan_dataset()
    assert (len(examples), report.layout, report.unused_indexes) == (2, "sidecars", [])
    assert all(files.ours for files in report.passed_over)

    shutil.copytree(clips, tmp_path / "mine.footage", ignore=shutil.ignore_patterns("prepared*"))
    with pytest.raises(UserError, match=r"mine\.footage exists, and vft prepare did not write it"):
        client.prepare(job.file(), tmp_path / "mine.csv")


@pytest.mark.release
def test_a_set_without_kept_windows_gets_no_table_and_a_shard_cannot_have_one(job, clips, tmp_path):
    write_shard(tmp_path / "shards/0.tar", {"a.mp4": (clips / DISC).read_bytes(), "a.txt": b"a disc"})
    sets = [{"source": str(clips)}, {"source": str(tmp_path / "shards")}]
    footage = client.open_footage(job.but(data={"source": None, "sets": sets}).prepare().output.url())
    (member,) = footage.windows(set_name="shards").windows
    assert "tar shards" in footage.windows(set_name="shards").notes[0]
    assert footage.clip(member.id).media_type == "video/mp4"
    with pytest.raises(UserError, match="is in a tar shard"):
        footage.save_tables()
    footage.leave_out(member.id)
    saved = footage.save_tables()
    assert ([table.name for table in saved.tables], saved.emptied_sets) == (
        ["table-0001-clips.csv"],
        ["shards"],
    )
    for window in footage.windows().windows:
        footage.leave_out(window.id)
    with pytest.raises(UserError, match="no window is kept"):
        footage.save_tables()


@pytest.mark.release
def test_a_run_in_s3_is_edited_there_and_its_table_is_read_from_there(s3_job, s3):
    s3_job.prepare()
    one, other = (client.open_footage(s3_job.output.url(), endpoint=s3.endpoint) for _ in range(2))
    first, second = one.windows().windows
    one.set_captions(first.id, "edited")
    other.leave_out(second.id)
    assert one.clip(first.id).media_type == "video/mp4"
    (example,) = scan_of_tables(s3_job, one)
    assert (example.caption, example.target) == ("edited", s3_job.examples()[0].target)


@pytest.mark.release
def test_a_window_that_comes_back_gets_its_mask_from_outside_and_its_caption_from_the_captioner(
    job, toy_captioner, tmp_path
):
    write_clip(tmp_path / "data/moving.mp4", shot(1, 9))
    write_clip(tmp_path / "data/still.mp4", shot(2, 9, speed=0), caption=None)
    (tmp_path / "labels").mkdir()
    Image.fromarray(np.tril(np.full((64, 96), 255, np.uint8))).save(tmp_path / "labels/still.png")
    data = {"source": str(tmp_path / "data"), "leaveOut": ["frozen"], "maskFolder": "../labels"}
    job = job.but(data=data | {"captioner": {"source": str(toy_captioner), "frames": 2, "maxTokens": 16}})
    footage = prepared(job)
    still = footage.bring_back(by_name(footage)["still.mp4"].id)
    assert footage.clip(still.id, "lossMask") != footage.clip(still.id)
    _, sealed = on_tables(job, footage.save_tables()).prepare().examples()
    assert (bool(sealed.caption), sealed.conditions["lossMask"].media.key) == (True, "../labels/still.png")


@pytest.mark.release
def test_a_video_that_gets_a_caption_comes_back_with_each_window_that_a_scan_would_keep(job, tmp_path):
    data = tmp_path / "data"
    write_clip(data / "a.mp4", shot(1, 9))
    write_clip(
        data / "long.mp4",
        np.concatenate([plain((0, 0, 0), frames=9, height=64, width=96), shot(2, 27)]),
        caption=None,
    )
    job = job.but(
        data={"source": str(data), "windows": "all", "leaveOut": ["black"], "maxRejectedPercent": 100}
    )
    footage = prepared(job)
    window = footage.set_captions(by_name(footage)["long.mp4"].id, "a pan")
    (data / "long.txt").write_text("a pan")
    captioned, report = job.scan_dataset()
    assert (window.further_windows, len(captioned), report.left_out) == (2, 4, 1)
    assert scan_of_tables(job, footage) == captioned
