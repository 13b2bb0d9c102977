"""A distillation's data may be prompts alone, with first frames where its task needs them."""

import pytest
from PIL import Image

from tests.harness.stored_runs import command
from vft.common.errors import UserError
from vft.protocol.stages import Stage
from vft_trainer.commands import prepare

pytestmark = pytest.mark.slow

WIDE, TALL = ({"frames": 9, "height": height, "width": 96 - height} for height in (32, 64))


@pytest.fixture
def job_on(job_for, tmp_path):
    def with_files(files, source="", toy="Wan 2.1", **data):
        (folder := tmp_path / "data").mkdir()
        for name, content in files.items():
            if isinstance(content, str):
                (folder / name).write_bytes(content.encode())
            else:
                Image.new("RGB", content, "red").save(folder / name)
        train = {"steps": 1, "distillation": {"steps": 1, "criticUpdates": 1}}
        return job_for(toy).but(data={"source": str(folder / source)} | data, train=train)

    return with_files


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"ideas.txt": '\ufeffa disc\r\n\r\n  "red",  a square \r\n'}, "ideas.txt"),
        ({"prompts.txt": 'a disc\n"red", a square', "notes.txt": "from the brief"}, ""),
        ({"a.csv": 'Prompt,score\na disc,5\nblur,1\n"""red"", a square",4\n'}, ""),
        (
            {"a.jsonl": '{"text": "a disc", "score": 5}\n{"text": "\\"red\\", a square", "score": 5}\n'},
            "a.jsonl",
        ),
    ],
    ids=["a text file", "a folder", "CSV", "JSONL"],
)
def test_prompts_are_examples_that_share_one_blank_target(job_on, files, source):
    filters = {"filters": [{"column": "score", "min": 3}]} if "a." in next(iter(files))[:2] else {}
    examples, report = job_on(files, source, triggerWord="zqx", **filters).scan_dataset()
    assert [example.caption for example in examples] == ["zqx a disc", 'zqx "red", a square']
    assert (len({example.path for example in examples}), len({each.target.key for each in examples})) == (
        2,
        1,
    )
    assert (report.used, report.footage_seconds, report.unused_columns) == (2, 0, [])


def test_comments_are_named_and_files_beside_a_named_list_are_not(job_on):
    files = {"ideas.txt": "# Harbour\na disc\n#\n#red square\n", "job.yaml": "", "other.csv": ""}
    examples, report = job_on(files, "ideas.txt").scan_dataset()
    assert [example.caption for example in examples] == ["a disc", "#red square"]
    assert "ideas.txt line 1 (and 1 more) starts with #, so it is taken for a comment" in report.warnings
    assert (report.passed_over, report.unused_indexes) == ([], [])


def test_a_tables_weights_and_repeats_count_and_its_faults_are_named(job_on):
    table = "prompt,weight,repeats,author\na disc,0.5,3,me\nnever,0,1,me\n,1,1,me\nodd,heavy,1,me\n"
    (example,), report = job_on({"a.csv": table}).scan_dataset()
    assert (example.weight, example.repeats, report.filtered_out, report.unused_columns) == (
        0.5,
        3,
        1,
        ["author"],
    )
    assert [problem.path for problem in report.problems] == ["a.csv line 4", "a.csv line 5"]


@pytest.mark.parametrize(
    "index",
    [
        {"a.csv": "prompt,first_frame\nwide,w.png\ntall,t.png\n"},
        {"metadata.csv": "image,caption\nw.png,wide\nt.png,tall\n"},
        {"prompts.txt": "wide\ntall\n", "images.txt": "w.png\nt.png\n"},
        {"w.txt": "wide", "t.txt": "tall"},
    ],
    ids=lambda index: next(iter(index)),
)
def test_pictures_are_first_frames_and_choose_the_bucket(job_on, index):
    job = job_on({"w.png": (128, 64), "t.png": (64, 128)} | index, toy="Wan TI2V I2V", buckets=[WIDE, TALL])
    examples, _ = job.scan_dataset()
    found = {
        each.caption: (each.conditions["firstFrame"].media.key, each.bucket.to_dict()) for each in examples
    }
    assert found == {"wide": ("w.png", WIDE), "tall": ("t.png", TALL)}


def test_a_prompt_without_its_first_frame_is_rejected(job_on):
    refusal = job_on({"prompts.txt": "a disc"}, toy="Wan TI2V I2V").refusal()
    assert "prompts.txt line 1 has no first frame; list one in a table's column first_frame" in refusal


@pytest.mark.parametrize(
    ("text", "data", "cause"),
    [("\n\n", {}, "has no prompts"), ("a disc", {"frames": [9], "buckets": None}, "in data.buckets")],
)
def test_what_is_refused(job_on, text, data, cause):
    assert cause in job_on({"prompts.txt": text}, **data).refusal()


def test_lists_of_clips_are_read_as_in_any_run(job_for, clips):
    names = sorted(clip.name for clip in clips.glob("*.mp4"))
    (clips / "videos.txt").write_text("\n".join(names))
    (clips / "prompts.txt").write_text("one\ntwo")
    for source in ("", "videos.txt", "prompts.txt"):
        job = job_for("Wan 2.1").but(data={"source": str(clips / source)}, train={"distillation": {}})
        assert [example.path for example in job.scan_dataset()[0]] == names


@pytest.mark.release
@pytest.mark.parametrize("toy", ["LTX-2", "Wan FLF2V", "HunyuanVideo 1.5 I2V"])
def test_prompts_are_checked_encoded_on_two_pods_and_trained_on(job_on, toy, tmp_path, monkeypatch):
    table = "prompt,first_frame,last_frame\none,a.png,b.png\ntwo,b.png,a.png\n"
    files = {"a.csv": table, "a.png": (64, 32), "b.png": (128, 64)}
    job = job_on(files, toy=toy).but(train={"distillation": {"guidanceScale": 2}})
    monkeypatch.chdir(tmp_path)
    assert "2 used" in command("check", job.file())
    job.run(until=Stage.ENCODE)
    for index in range(2):
        job.stage(Stage.ENCODE, index=index, pods=2)
    assert job.stage(Stage.SCAN).plan.encode_pods == 0
    assert job.run().json("result.json")["step"] == 1
    fork = job.elsewhere("fork").but(train={"from": {"run": job.output.url()}, "steps": 2})
    assert fork.run().json("result.json")["step"] == 2
    (tmp_path / "data/a.csv").write_text(table.replace("two", "three"))
    assert "1 clip changed" in job.stage(Stage.SCAN).plan.unused_changes
    with pytest.raises(UserError, match="lists prompts"):
        prepare.run(job.spec, tmp_path, tmp_path / "table.csv")
