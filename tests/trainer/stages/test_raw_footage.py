"""From uncut films without captions to a training set."""

import csv
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

from tests.harness.captioners import real_captioner
from tests.harness.commands import vft
from tests.harness.films import pan
from tests.harness.footage import plain, shot, write_clip
from tests.harness.tools import ROOT
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths
from vft.runs.cache import ANALYSES, CAPTIONS, measure_usage
from vft_trainer.preparing.captioner import Captioner, tidied

pytestmark = pytest.mark.slow

SHOTS = [0, 1.125, 2.5, 3.625, 5, 6.125]


@pytest.fixture
def raw(job, films, toy_captioner):
    captioner = {"source": str(toy_captioner), "frames": 2, "maxTokens": 16}
    return job.but(
        data={"source": str(films), "windows": "shots", "captioner": captioner}, train={"steps": 1}
    )


def windows(job):
    return [(each.target.media.path, each.target.start) for each in job.examples()]


def reasons(job, kind="leftOutWindows"):
    return {each["path"]: each["reason"] for each in job.json(paths.DATASET_REPORT)[kind]}


@pytest.mark.release
def test_the_example_goes_from_films_to_a_lora_and_a_second_run_does_nothing(raw, films, hub, toy_captioner):
    example = YAML(typ="safe").load(ROOT / "examples/wan-2.1-raw-footage-lora.yaml")["spec"]["data"]
    hub.push("team/captioner", toy_captioner)
    toy_sizes = {
        "source": str(films),
        "resolutions": [40],
        "frames": [9],
        "captioner": {"source": "team/captioner"},
    }
    job = raw.but(data=example | toy_sizes)
    (films / "b.txt").write_text("the user's own")
    done = vft("run", job.file())
    assert done.returncode == 0, done.stderr
    assert windows(job) == [(name, start) for name in ("a.mp4", "b.mp4") for start in SHOTS]
    captions = [each.caption for each in job.examples()]
    assert (len(set(captions[:6])) > 1, set(captions[6:])) == (True, {"the user's own"})
    assert job.weights()

    hub.is_busy = lambda *_: True
    shutil.rmtree(job.cache.url(CAPTIONS))
    assert job.but(train={"steps": 2}).stage(Stage.SCAN).plan.input_warning is None
    assert [each.caption for each in job.examples()] == captions

    hub.is_busy = lambda *_: False
    hub.downloads.clear()
    assert [each.caption for each in job.elsewhere("anew").prepare().examples()] == captions, "it is greedy"
    assert "model.safetensors" not in hub.downloads
    plan = job.elsewhere("again").stage(Stage.SCAN).plan
    assert (plan.analyze_pods, plan.caption_pods, plan.encode_pods) == (0, 0, 0)


def test_pods_share_the_work_and_a_killed_one_loses_only_what_was_in_flight(raw, monkeypatch):
    assert raw.stage(Stage.SCAN).plan.analyze_pods == 1
    for index in range(2):
        assert raw.stage(Stage.ANALYZE, index=index, pods=2).verdict is Verdict.COMPLETE
        assert len(list(raw.cache.list(ANALYSES))) == index + 1
    assert raw.stage(Stage.SCAN).plan.caption_pods == 1
    shown = []

    def describe(_, frames):
        shown.append(np.stack(frames))
        assert len(shown) != 4, "killed"
        return f"caption {len(shown)}"

    monkeypatch.setattr(Captioner, "describe", describe)
    assert raw.stage(Stage.CAPTION, pods=2).verdict is Verdict.CRASHED
    assert {raw.stage(Stage.CAPTION, index=index, pods=2).verdict for index in range(2)} == {Verdict.COMPLETE}
    assert (len(shown), len({each.caption for each in raw.prepare().examples()})) == (13, 12)
    middle = np.asarray(Image.fromarray(shot(1)[8, :, 16:80]).resize(shown[1].shape[1:3]))
    assert np.abs(shown[1][-1] - middle.astype(int)).mean() < 6, (
        "the last frame of the second shot's first window"
    )
    for entry in raw.cache.list():
        if not entry.key.startswith("v1/lists"):
            os.utime(raw.cache.local_path(entry.key), (0, 0))
    assert not any(each.files for each in measure_usage(raw.cache, days=1).unused.values())


def test_a_cache_that_the_pods_do_not_share_is_no_endless_loop(raw):
    raw.run(until=Stage.ANALYZE).stage(Stage.ANALYZE)
    shutil.rmtree(raw.cache.url(ANALYSES))
    assert "a volume that every pod mounts" in raw.refusal()


def test_what_is_left_out_has_its_reason_and_a_bad_file_costs_only_itself(raw, films):
    write_clip(films / "black.mp4", plain(0, frames=10))
    write_clip(films / "dark.mp4", shot(7, 10) // 4)
    write_clip(films / "frozen.mp4", shot(8, 10, speed=0))
    write_clip(
        films / "repost.mkv",
        np.pad(shot(4)[:10], [(0, 0), (16, 16), (0, 0), (0, 0)]) // 10 * 9,
        codec="mpeg4",
    )
    Image.fromarray(shot(9)[0]).save(films / "still.png")
    damaged = bytearray(write_clip(films / "torn.mp4", shot(10, 300), movflags="faststart").read_bytes())
    (films / "torn.mp4").write_bytes(damaged[: len(damaged) // 2] + b"\xff" * (len(damaged) // 2))
    data = {"windows": "first", "leaveOut": ["black", "frozen", "duplicate"], "maxRejectedPercent": 60}
    filters = [{"column": "Brightness", "min": 20}]
    job = raw.but(data=data | {"filters": filters, "windows": "all", "windowSeconds": 2.5}).prepare()
    left_out = reasons(job)
    assert left_out.pop("dark.mp4").startswith("has a brightness of 1")
    assert left_out == {
        "black.mp4": "is black",
        "frozen.mp4": "is frozen",
        "repost.mkv": "looks like b.mp4#t=2.5",
    }
    assert list(reasons(job, "problems")) == ["torn.mp4"]
    assert {name for name, _ in windows(job)} == {"a.mp4", "b.mp4", "still.png"}
    strict = raw.elsewhere("strict").but(
        data={"filters": [{"column": "motion", "min": 90}], "source": str(films / "a.mp4")}
    )
    assert "none of the clips is usable: a.mp4 has a motion of" in strict.attempt().message


def test_near_duplicates_are_never_on_both_sides(raw, films):
    write_clip(films / "a.mp4", np.concatenate([shot(0), shot(4), shot(2), shot(6)]), caption="a")
    job = raw.but(validation={"holdoutClips": 6}).prepare()
    held_out = [(each.target.media.path, each.target.start) for each in job.examples() if each.held_out]
    assert held_out == [("a.mp4", 2.5), ("a.mp4", 3.625), *(("b.mp4", start) for start in SHOTS)]
    assert [each.target.media.path for each in job.examples() if each.measured] == ["b.mp4"] * 6


@pytest.mark.release
def test_a_job_that_does_not_ask_gets_only_a_warning_of_cuts(job, films, tmp_path):
    job = job.but(data={"source": str(films), "windows": "all", "fallbackCaption": "a film"})
    answer = vft("check", job.file(), cwd=tmp_path).stdout
    assert "there is a cut in 4 of the 12 clips that were sampled, such as a.mp4 at 2.5 s" in answer
    in_a_set = job.but(data={"source": None, "sets": [{"source": str(films), "windows": "all"}]})
    assert "so set data.sets[0].windows: shots" in vft("check", in_a_set.file(), cwd=tmp_path).stdout
    assert not list(job.prepare().cache.list(ANALYSES))


@pytest.mark.release
def test_action_that_fills_a_buckets_crop_is_not_warned_of_as_a_cut(job, tmp_path):
    take = pan(0, 36, 0, width=512)
    take[14:, :, 220:292] = pan(1, 1, width=72)[0]
    write_clip(tmp_path / "takes/a.mp4", take, rate=24, caption="a sign is held up")
    job = job.but(data={"source": str(tmp_path / "takes")})
    answer = vft("check", job.file(), cwd=tmp_path)
    assert (answer.returncode, "there is a cut" in answer.stdout) == (0, False)


@pytest.mark.release
def test_the_table_is_edited_and_given_back_without_encoding_a_video_again(raw, films, tmp_path):
    write_clip(
        films / "=1+1.mp4", np.pad(shot(7), [(0, 0), (16, 16), (0, 0), (0, 0)]), caption='=HYPERLINK("x") é'
    )
    write_clip(films / "short.mp4", shot(8, 10), caption="007")
    data = {"cropBlackBars": True, "resolutions": [40], "frames": [9, 17], "repeats": 2}
    job = raw.but(data=data | {"filters": [{"column": "motion", "min": 0.1}]}, validation={"holdoutClips": 2})
    check = json.loads(vft("check", job.file(), "--json", cwd=tmp_path).stdout)
    assert [(bool(each["caption"]), len(each["measures"])) for each in check["windows"]] == [(True, 3)] * 4
    assert "set source:" in vft("prepare", job.file(), cwd=tmp_path).stdout
    assert "may have your edits" in vft("prepare", job.file(), cwd=tmp_path).stderr
    first = job.elsewhere("first").prepare()

    with (tmp_path / "prepared.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row.values())
    assert (rows[-1]["caption"], rows[0]["window_crop"][:3]) == ("'007", "96x")
    rows[3]["caption"] = "edited"
    for row in rows:  # As a German Excel saves it.
        row["window_start"] = f"{float(row['window_start']):g}".replace(".", ",")
    with (tmp_path / "prepared.csv").open("w", newline="") as file:
        table = csv.DictWriter(file, list(rows[0]), delimiter=";")
        table.writeheader()
        table.writerows(rows)
    second = job.but(data={"source": str(tmp_path / "prepared.csv")})
    plan = second.stage(Stage.SCAN).plan
    assert (plan.analyze_pods, plan.caption_pods, plan.input_warning) == (0, 0, None)
    result = second.run().json(paths.RESULT)
    assert (result["latentsEncoded"], result["textsEncoded"]) == (0, 1)
    ours, theirs = (
        [(e.target.key, e.caption, e.repeats, e.held_out) for e in run.examples()] for run in (second, first)
    )
    assert [at for at in range(len(theirs)) if ours[at] != theirs[at]] == [3]


@pytest.mark.parametrize("cells", [",motion\n{},9\n{},0", "\n{}\n{}"], ids=["listed", "measured"])
def test_prepared_rows_are_filtered_too(job, films, cells):
    write_clip(films / "still.mp4", shot(0, speed=0))
    rows = cells.format("a.mp4,one,9x32x32,2.5", "still.mp4,two,9x32x32,0")
    (films / "metadata.csv").write_text(f"video,caption,window_shape,window_start{rows}")
    job = job.but(data={"source": str(films), "filters": [{"column": "Motion", "min": 0.5}]}).prepare()
    assert windows(job) == [("a.mp4", 2.5)]


def test_a_tables_own_column_wins_over_the_measure(job, films):
    (films / "metadata.csv").write_text("video,caption,motion\na.mp4,one,99\nb.mp4,two,0\n")
    job = job.but(data={"source": str(films), "filters": [{"column": "motion", "min": 90}]}).prepare()
    assert (windows(job), list(job.cache.list(ANALYSES))) == ([("a.mp4", 0)], [])


def test_a_model_that_cannot_caption_is_refused_by_the_scan(raw, toy_model, hub):
    for source, words in [
        (toy_model() / "text_encoder", "a t5 does not describe pictures"),
        (toy_model(), "needs a config.json and weights"),
        ("no/such", "data.captioner.source no/such is no folder"),
    ]:
        assert words in raw.but(data={"captioner": {"source": str(source)}}).refusal()


def test_an_answer_loses_its_loops_and_its_unfinished_sentence():
    assert tidied(" A dog runs.\n\nIt jumps. It jumps. And th", is_cut=True) == "A dog runs. It jumps."
    assert tidied("A dog. On grass", is_cut=False) == "A dog. On grass"


@pytest.mark.release
def test_a_real_captioner_describes_each_shot(job, tmp_path):
    colours = {"red": (220, 20, 20), "blue": (20, 20, 220)}
    disc = np.hypot(*np.mgrid[-64:64, -64:64])[..., None] < 40
    frames = np.concatenate(
        [np.where(disc, plain(each, height=128, width=128), 255) for each in colours.values()]
    )
    write_clip(tmp_path / "film/a.mp4", frames.astype(np.uint8)).with_suffix(".txt").unlink()
    captioner = {"source": str(real_captioner()), "frames": 2, "prompt": "What color is the circle?"}
    job = job.but(
        data={"source": str(tmp_path / "film"), "windows": "shots", "captioner": captioner}
    ).prepare()
    assert [[name for name in colours if name in each.caption.lower()] for each in job.examples()] == [
        ["red"],
        ["blue"],
    ]


def test_another_action_before_a_fixed_camera_is_no_duplicate(job, tmp_path):
    frames = shot(0, 27, speed=0)
    for at, frame in enumerate(frames):
        frame[20:40, 3 * at : 3 * at + 10] = 255
    write_clip(tmp_path / "take/a.mp4", frames)
    job = job.but(data={"source": str(tmp_path / "take"), "windows": "shots", "leaveOut": ["duplicate"]})
    assert len(job.prepare().examples()) == 3
