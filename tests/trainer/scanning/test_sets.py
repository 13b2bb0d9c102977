"""Several sets in one run, and a sealed run whose data changes."""

import json
import os
import shutil

import pytest
from PIL import Image

from tests.harness.footage import plain, write_clip
from vft.protocol.stages import Stage
from vft.runs import paths
from vft.runs.cache import measure_usage

SQUARE = {"frames": 1, "height": 16, "width": 16}


@pytest.fixture
def sets(job_for, tmp_path, clips):
    """Gives the job on three stills and two clips, whose settings it takes."""
    (tmp_path / "stills").mkdir()
    for number in range(3):
        Image.new("RGB", (32, 32), (80 * number, 0, 0)).save(tmp_path / f"stills/{number}.png")
    rows = "".join(f"{number}.png,a face,{number}\n" for number in range(3))
    (tmp_path / "stills/metadata.csv").write_text(f"file_name,text,score\n{rows}")

    def with_settings(stills=None, videos=None, **outside):
        both = [
            {"source": str(tmp_path / "stills/metadata.csv")} | (stills or {}),
            {"source": str(clips), "name": "clips"} | (videos or {}),
        ]
        return job_for("Wan 2.1").but(data={"source": None, "sets": both} | outside)

    return with_settings


def test_a_set_has_its_own_settings_and_inherits_the_rest(sets):
    own = {
        "filters": [{"column": "score", "min": 1}],
        "triggerWord": "zqx",
        "repeats": 4,
        "buckets": [SQUARE],
    }
    examples, report = sets(own, {"lossWeight": 0.5}, triggerWord="HRBR", repeats=2).scan_dataset()
    assert [
        (each.set_index, each.caption.split()[0], each.repeats, each.weight, str(each.bucket))
        for each in examples
    ] == [
        *[(0, "zqx", 4, 1, "1x16x16")] * 2,
        *[(1, "HRBR", 2, 0.5, "9x32x64")] * 2,
    ]
    assert [
        (each.name, each.used, each.filtered_out, each.draws_an_epoch, each.buckets) for each in report.sets
    ] == [
        ("stills", 2, 1, 8, {"1x16x16": 2}),
        ("clips", 2, 0, 4, {"9x32x64": 2}),
    ]
    assert (report.used, report.filtered_out, report.draws_an_epoch) == (4, 1, 12)


@pytest.mark.parametrize("none", ["", None])
def test_a_set_may_have_no_trigger_word(sets, none):
    examples, _ = sets({"triggerWord": none}, triggerWord="zqx").scan_dataset()
    assert [each.caption.split()[0] for each in examples] == ["a"] * 3 + ["zqx"] * 2


@pytest.mark.parametrize("none", [[], None])
def test_a_set_may_go_without_any_other_setting_from_outside(sets, none):
    outside = {"filters": [{"column": "score", "min": 1}], "captionColumn": "text"}
    _, report = sets(videos={"filters": none, "captionColumn": None}, **outside).scan_dataset()
    assert [each.used for each in report.sets] == [2, 2]


def test_a_run_in_which_null_inherited_keeps_its_trigger_word(sets):
    job = sets(triggerWord="zqx").prepare()
    stored = job.json(paths.RUN) | {"formatVersion": 2, "rules": {"order": "fair"}}
    stored["model"]["familyVersion"] = 2
    job.output.write(paths.RUN, json.dumps(stored).encode())
    assert sets({"triggerWord": None}, triggerWord="zqx").stage(Stage.SCAN).plan.input_warning is None
    assert 'triggerWord was "zqx" and is now null' in sets({"triggerWord": ""}, triggerWord="zqx").refusal()


def test_a_sets_own_choice_cancels_defaults_that_contradict_it(sets):
    job = sets(
        {"buckets": [SQUARE]},
        {"windows": "random"},
        buckets=None,
        resolutions=[48],
        frames=[5],
        windowSeconds=0.1,
    )
    _, report = job.scan_dataset()
    assert [(list(each.buckets), each.draws_an_epoch) for each in report.sets] == [
        (["1x16x16"], 3),
        (["5x48x48"], 2),
    ]


def test_problems_and_what_is_unused_name_their_set(sets, tmp_path, clips):
    (tmp_path / "stills/0.png").write_text("broken")
    (clips / "notes.md").touch()
    _, report = sets().scan_dataset()
    assert ([each.path for each in report.problems], [each.rejected for each in report.sets]) == (
        ["stills: 0.png"],
        [1, 0],
    )
    assert (report.unused_columns, report.passed_over[0].example) == (["stills: score"], "clips: notes.md")


def test_a_set_of_which_nothing_is_usable_is_refused(sets):
    job = sets(videos={"buckets": [{"frames": 17, "height": 32, "width": 32}]}, maxRejectedPercent=100)
    assert "none of the clips of the set clips is usable: clips: a-blue" in job.refusal()


@pytest.mark.slow
def test_sets_train_together_and_each_has_a_held_out_loss(sets):
    job = sets({"repeats": 4}).but(train={"steps": None, "epochs": 2}, validation={"holdoutClips": 1}).run()
    assert job.json(paths.RESULT)["step"] == 5  # Two stills four times and two clips, in batches of four.
    last = json.loads(job.output.read(paths.METRICS).splitlines()[-1])
    by_set = last["heldOutBySet"]
    assert (by_set["stills"], by_set["clips"]["clips"]) == (last["heldOut"], "training")
    page = job.output.read(paths.REPORT).decode()
    assert all(f"<h3>{name}</h3>" in page for name in by_set)
    assert (
        "data.sets[0].repeats was 4 and is now 5"
        in job.but(data=sets({"repeats": 5}).settings["data"]).refusal()
    )
    assert job.json(f"{paths.FINAL_EXPORT}/{paths.MANIFEST}")["recipe"]["bucket"]["frames"] == 9


def test_collecting_the_cache_spares_what_every_set_needs(sets, tmp_path):
    (tmp_path / "stills/metadata.csv").unlink()
    (tmp_path / "stills/captions.json").write_text(json.dumps({"0.png": ["a face", "a portrait"]}))
    job = sets({"source": str(tmp_path / "stills")}).prepare()
    for entry in job.cache.list():
        if "/lists/" not in entry.key:
            os.utime(job.cache.local_path(entry.key), (0, 0))
    assert not any(each.files for each in measure_usage(job.cache, days=1).unused.values())


def test_a_sealed_run_says_how_its_data_has_changed(job, clips):
    first, second = sorted(clips.glob("*.mp4"))
    examples = job.prepare().examples()
    first.write_bytes(first.read_bytes())
    assert job.stage(Stage.SCAN).plan.input_warning is None

    write_clip(clips / "late.mp4", plain((9, 9, 9)))
    first.with_suffix(".txt").write_text("another caption")
    second.unlink()
    assert (
        f"(1 clip added, such as late.mp4; 1 clip changed, such as {first.name};"
        f" 1 clip gone or unusable, such as {second.name})"
    ) in job.stage(Stage.SCAN).plan.input_warning

    shutil.rmtree(clips)
    assert "can no longer be read" in job.stage(Stage.SCAN).plan.input_warning
    assert job.examples() == examples
