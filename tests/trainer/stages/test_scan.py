"""What the scan refuses, and how it accounts for a dataset."""

import json
import os
import shutil

import pytest

from tests.harness.footage import (
    plain,
    write_clip,
    write_clip_that_breaks_halfway,
    write_clip_that_overstates_its_length,
)
from tests.harness.proxy import ignoring_conditions
from vft.protocol.stages import Stage, Verdict
from vft.runs import paths
from vft_trainer.cache.entries import read_entry

GREY = plain((90, 90, 90))


def replace_in(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def captions(job):
    return {example.path: example.caption for example in job.examples()}


@pytest.mark.parametrize(
    "field", [("model", "source"), ("data", "source"), ("storage", "output"), ("storage", "cache")]
)
def test_a_missing_bucket(s3_job, field):
    assert (
        "the bucket nowhere does not exist"
        in s3_job.but(**{field[0]: {field[1]: "s3://nowhere/a"}}).refusal()
    )


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_bad_credentials(s3_job, monkeypatch, variable):
    monkeypatch.setenv(variable, "not-to-be-shown")
    message = s3_job.refusal()
    assert "the store refused the credentials" in message
    assert "not-to-be-shown" not in message


def test_no_credentials(s3_job, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "there are no S3 credentials" in s3_job.refusal()


def test_an_unwritable_bucket(s3_job, s3, monkeypatch):
    for name, value in s3.read_only_credentials().items():
        monkeypatch.setenv(name, value)
    assert s3_job.refusal() == f"cannot write to {s3_job.output.url()}: access is denied to these credentials"


def test_an_unwritable_folder(job, tmp_path):
    (tmp_path / "file").touch()
    assert "cannot write to" in job.but(storage={"output": f"{tmp_path}/file/out"}).refusal()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": {"source": "/no/such/folder"}}, "does not exist or holds no clips"),
        ({"data": {"source": "gs://bucket/clips"}}, "neither an s3:// URL nor a folder"),
        ({"model": {"source": "/no/such/folder"}}, "does not exist or is empty"),
        ({"model": {"revision": "main"}}, "model.revision applies to Hub models"),
        (
            {"data": {"buckets": [{"frames": 10, "height": 30, "width": 32}]}},
            "the nearest that it can is 9x32x32",
        ),
        (
            {"data": {"fps": 4}},
            "2 of 2 clips are rejected, leaving none: a-blue-disc-falls-down.mp4 lasts 1.1 s, which gives 5"
            " frames at 4 fps; 9 frames need 2.2 s; give data.frames or data.buckets a shorter length",
        ),
        ({"model": {"task": "imageToVideo"}}, "can be trained for textToVideo"),
        ({"model": {"expert": "lowNoise"}}, "applies only to a model with two denoisers"),
        ({"data": {"textTokens": 16}}, "data.textTokens must be 8"),
        ({"data": {"videoColumn": "clip"}}, "data.videoColumn does not apply"),
        ({"data": {"layout": "table"}}, "holds no table"),
        ({"data": {"layout": "lists"}}, "has no videos.txt"),
        ({"data": {"source": "/no/such.csv"}}, "data.source /no/such.csv does not exist"),
        ({"train": {"lora": {"targets": ["to_q", "q_proj"]}}}, "'q_proj', which ends the name of no linear"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_found_before_anything_is_claimed(job, change, words):
    assert words in job.but(**change).refusal()
    job.prepare()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda m: (m / "model_index.json").unlink(), "has no model_index.json"),
        (
            lambda m: (m / "model_index.json").write_text('{"_class_name": "FluxPipeline"}'),
            "is a FluxPipeline",
        ),
        (lambda m: replace_in(m / "model_index.json", '"diffusers"', '"os"'), "of os, which is no class"),
        (lambda m: replace_in(m / "model_index.json", "CogVideoXTr", "WanTr"), "has a WanTransformer3DModel"),
        (
            lambda m: replace_in(m / "transformer/config.json", "{", '{"quantization_config": 1,'),
            "is quantized",
        ),
        (
            lambda m: next(m.glob("transformer/*.safetensors")).rename(m / "transformer/a.safetensors"),
            "transformer needs a config.json and weights in safetensors format",
        ),
        (lambda m: (m / "vae/config.json").write_text("{"), "vae/config.json is not a JSON object"),
        (lambda m: shutil.rmtree(m / "scheduler"), "lacks its scheduler/ folder"),
        (lambda m: next(m.glob("vae/*.safetensors")).rename(m / "vae/model.bin"), "in safetensors format"),
        (
            lambda m: os.truncate(next(m.glob("transformer/*.safetensors")), 5000),
            "is cut short or not safetensors",
        ),
        (
            lambda m: next(m.glob("vae/*.safetensors")).write_text("version https://git-lfs"),
            "is cut short or not",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_model(job, toy_model, tmp_path, spoil, words):
    spoil(shutil.copytree(toy_model(), tmp_path / "model"))
    assert words in job.but(model={"source": str(tmp_path / "model")}).refusal()


def test_the_plan_says_if_the_environment_names_the_store(job, monkeypatch):
    assert not job.stage(Stage.SCAN).plan.is_store_redirected
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1")
    assert job.stage(Stage.SCAN).plan.is_store_redirected


def test_every_clip_is_accounted_for(job, clips):
    write_clip(clips / "uncaptioned.mp4", GREY, caption=None)
    write_clip(clips / "short.mp4", GREY[:4])
    write_clip_that_breaks_halfway(clips / "halfway.mp4")
    (clips / "empty.mp4").touch()
    (clips / "dangling.mp4").symlink_to("gone.mp4")
    for name in ["README.txt", "._short.mp4", ".DS_Store"]:
        (clips / name).write_text("not a clip")

    assert "1 of 7 clips are missing, more than data.maxMissingPercent (0): dangling.mp4" in job.refusal()
    job = job.but(data={"maxMissingPercent": 15, "maxRejectedPercent": 50})
    assert "4 of 7 clips are rejected" in job.run(until=Stage.SEAL).refusal(Stage.SEAL)
    job = job.but(data={"maxRejectedPercent": 60})
    assert job.stage(Stage.SCAN).plan.encode_pods == 0

    report = job.json(paths.DATASET_REPORT)
    assert [report[count] for count in ("listed", "used", "missing", "rejected")] == [7, 2, 1, 4]
    assert [(problem["path"], problem["reason"][:13]) for problem in report["problems"]] == [
        ("dangling.mp4", "is listed, bu"),
        ("empty.mp4", "is empty"),
        ("halfway.mp4", "is damaged or"),
        ("short.mp4", "lasts 0.5 s, "),
        ("uncaptioned.mp4", "has no captio"),
    ]
    assert len(captions(job)) == 2
    assert report["passedOver"] == [{"extension": ".txt", "count": 1, "example": "README.txt"}]


def test_a_clip_that_is_shorter_than_its_header_says_moves_to_a_bucket_that_it_fills(job, clips):
    write_clip_that_overstates_its_length(clips / "nine.mkv", frames=9)
    write_clip_that_overstates_its_length(clips / "four.mkv", frames=4)
    shapes = [{"frames": frames, "height": 32, "width": 32} for frames in (9, 17)]
    job = job.but(data={"buckets": shapes, "maxRejectedPercent": 25})
    assert job.scan_dataset()[1].buckets == {"17x32x32": 2, "9x32x32": 2}
    report = job.prepare().json(paths.DATASET_REPORT)
    assert report["buckets"] == {"9x32x32": 3}
    assert report["problems"][0]["reason"].startswith("lasts 0.5 s, which gives 4 frames")
    again = job.elsewhere("again")
    assert again.stage(Stage.SCAN).plan.encode_pods == 0
    assert again.examples() == job.examples()


def test_what_changes_a_clip_or_a_caption_is_reported(job, clips, toy_model):
    write_clip(clips / "slow.mp4", GREY, rate=4, caption="a red disc " * 3)
    shapes = [{"frames": 9, "height": side, "width": side} for side in (16, 32)]
    job = job.but(model={"source": str(toy_model(use_rotary_positional_embeddings=True))})
    assert job.but(data={"buckets": shapes}).scan_dataset()[1].warnings == [
        "the bucket 9x16x16 is outside what the model was trained on: 32x32 alone",
        "no clip goes to the bucket 9x16x16",
        "1 of 3 captions (33.3%) are cut at data.textTokens (8)",
        "frames repeat in 1 clip with a rate below data.fps (8)",
    ]
    longer = job.but(data={"textTokens": 10}).prepare()
    assert longer.json(paths.DATASET_REPORT)["truncatedCaptions"] == 0
    assert len(read_entry(longer.cache, longer.examples()[0].text_key)[0]["embeddings"]) == 10


def test_a_trigger_word_and_a_fallback_caption(job, clips):
    write_clip(clips / "none.mp4", GREY, caption=None)
    write_clip(clips / "blank.mp4", GREY, caption=" ")
    examples, report = job.but(data={"triggerWord": "HRBR", "fallbackCaption": "a quay"}).scan_dataset()
    assert [example.caption for example in examples[1:]] == [
        "HRBR a red square slides right",
        *["HRBR a quay"] * 2,
    ]
    assert report.fallback_captions == 2


def test_captions_and_names_as_people_save_them(job, tmp_path):
    saved = {
        ("clip (5).MP4", "clip (5).TXT"): b"caf\xc3\xa9 at dusk",
        ("deep/--x.v2.mov", "deep/--x.v2.txt"): b"\xef\xbb\xbfcaf\xc3\xa9 at dusk\r\n",
        ("cafe\u0301.mkv", "caf\u00e9.txt"): b"\n caf\xc3\xa9\r\nat  dusk\n\n",
    }
    for (clip, caption), content in saved.items():
        write_clip(tmp_path / "saved" / clip, GREY, caption=None)
        (tmp_path / "saved" / caption).write_bytes(content)
    job = job.but(data={"source": str(tmp_path / "saved")}).prepare()
    assert captions(job) == {clip: "café at dusk" for clip, _ in saved}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"one\nit\x92s", "x.txt, that is not UTF-8 (byte 0x92 in line 2)"),
        ("dusk".encode("utf-16"), "x.txt, that is not UTF-8"),
        ("dusk".encode("utf-16-le"), "x.txt, that is not UTF-8 (byte 0x0 in line 1)"),
        (b" \r\n", "has no caption; write one in x.txt"),
        (b"a" * 70_000, "larger than 64 KiB"),
    ],
    ids=["windows-1252", "utf-16", "utf-16 unmarked", "blank", "huge"],
)
def test_an_unreadable_caption_is_named(job, clips, content, words):
    write_clip(clips / "x.mp4", GREY).with_suffix(".txt").write_bytes(content)
    assert words in job.refusal()


def test_a_name_that_is_not_utf8_is_named(job, clips):
    (clips / os.fsdecode(b"caf\xe9.mp4")).touch()
    assert "has a name that is not UTF-8" in job.refusal()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"train": {"seed": 7}}, "train.seed was 0 and is now 7"),
        ({"train": {"lora": {"rank": 8}}}, "train.lora.rank was 3 and is now 8"),
        ({"train": {"globalBatchSize": 8}}, "train.globalBatchSize was 4 and is now 8"),
        ({"data": {"fps": 4}}, "data.fps was 8.0 and is now 4.0"),
        ({"data": {"source": "/other"}}, "data.source was"),
        ({"model": {"source": "/other"}}, "model.source was"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_output_holds_one_run(job, change, words):
    before = job.prepare().json(paths.RUN)
    assert words in job.but(**change).refusal()
    assert job.json(paths.RUN) == before


def test_defaults_are_resolved_once(job):
    job = job.but(train={"globalBatchSize": None, "learningRate": None}, compute={"nodes": 2}).prepare()
    stored = job.json(paths.RUN)
    stored["defaults"]["train"]["learningRate"] = 0.5  # As if an older release had had this default.
    job.output.write(paths.RUN, json.dumps(stored).encode())
    train = job.but(compute={"nodes": 1}).prepare().json(paths.RUN)["spec"]["train"]
    assert (train["globalBatchSize"], train["learningRate"], train["lora"]["alpha"]) == (2, 0.5, 3)
    assert "this run's global batch is 2" in job.but(compute={"nodes": 3, "contextParallel": 1}).refusal()


def test_a_run_keeps_the_clips_that_it_started_with(job, clips):
    before = captions(job.prepare())
    write_clip(clips / "late.mp4", GREY)
    assert job.stage(Stage.SCAN).plan.encode_pods == 0
    assert (captions(job), job.json(paths.DATASET_REPORT)["used"]) == (before, 2)


def test_needs_grow_with_the_model_and_the_ranks(job, toy_model):
    def needs(name, layers, gpus):
        changed = job.but(model={"source": str(toy_model(num_layers=layers))}, compute={"gpusPerNode": gpus})
        size = next(toy_model(num_layers=layers).glob("transformer/*.safetensors")).stat().st_size
        return changed.elsewhere(name).stage(Stage.SCAN).plan.train, size

    (small, small_size), (large, large_size), (wide, _) = needs("a", 1, 1), needs("b", 3, 1), needs("c", 3, 4)
    assert large.scratch_bytes - small.scratch_bytes >= large_size - small_size > 0
    assert wide.memory_bytes - large.memory_bytes >= 3 * large_size
    assert wide.scratch_bytes == large.scratch_bytes


def test_a_stage_that_finds_an_earlier_releases_scan_has_it_done_again(job):
    stored = job.run(until=Stage.ENCODE).json(paths.RUN)
    del stored["cacheScheme"]
    job.output.write(paths.RUN, json.dumps(stored).encode())
    assert job.stage(Stage.ENCODE).verdict is Verdict.STALE
    assert len(job.prepare().examples()) == 2


def test_a_store_that_ignores_conditions_is_warned_of(s3_job, proxy):
    assert s3_job.stage(Stage.SCAN).plan.store_warning is None
    proxy.rule = ignoring_conditions(s3_job.spec.storage)
    plan = s3_job.elsewhere("lax").but(storage={"endpoint": proxy.endpoint}).stage(Stage.SCAN).plan
    assert "ignores If-None-Match" in plan.store_warning
