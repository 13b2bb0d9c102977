"""Nothing is encoded twice, and nothing stale is used."""

import itertools
import json
import os
import re
import shutil
import threading
import time

import numpy as np
import pytest
import torch

from tests.harness.commands import vft
from tests.harness.footage import plain, write_clip
from tests.harness.proxy import DENY
from vft.protocol.stages import Stage, Verdict
from vft.runs import cache, paths
from vft_trainer.cache import inventory
from vft_trainer.cache.entries import read_entry
from vft_trainer.cache.reader import CacheReader
from vft_trainer.commands.toy.model import toy_pipeline
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.scanning import scan_cache
from vft_trainer.stages.pod import Pod


def encoded(job):
    """The latents and the texts that preparing the job added to the cache."""
    encode_stats = [job.json(entry.key) for entry in job.prepare().output.list(paths.ENCODE_STATS)]
    return tuple(sum(stats[kind] for stats in encode_stats) for kind in ("latentsEncoded", "textsEncoded"))


def test_a_second_run_starts_no_encoder(s3_job):
    assert encoded(s3_job) == (2, 2)
    again = s3_job.elsewhere("again").but(train={"learningRate": 1, "precision": "bf16", "seed": 5})
    assert again.stage(Stage.SCAN).plan.encode_pods == 0


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"data": {"fps": 16}}, (2, 0)),
        ({"data": {"buckets": [{"frames": 9, "height": 16, "width": 32}]}}, (2, 0)),
        ({"data": {"vaePrecision": "bf16"}}, (2, 0)),
        ({"data": {"textPrecision": "bf16"}}, (0, 2)),
        ({"train": {"captionDropout": 0.1}}, (0, 1)),
    ],
    ids=str,
)
def test_a_setting_redoes_what_it_affects(job, change, expected):
    assert encoded(job.prepare().elsewhere("changed").but(**change)) == expected


def test_a_changed_file_redoes_what_it_affects(job, clips, tmp_path):
    job.prepare()
    clip = next(clips.glob("*.mp4"))
    write_clip(clip, plain((1, 2, 3)), caption=None)
    assert encoded(job.elsewhere("clip")) == (1, 0)
    clip.with_suffix(".txt").write_text("a green square")
    assert encoded(job.elsewhere("caption")) == (0, 1)
    moved = shutil.copytree(clips, tmp_path / "moved")
    assert encoded(job.elsewhere("moved").but(data={"source": str(moved)})) == (0, 0)


@pytest.mark.parametrize(
    ("component", "expected"), [("vae", (2, 0)), ("text_encoder", (0, 2)), ("transformer", (0, 0))]
)
def test_changed_weights_redo_what_they_affect(job, tmp_path, component, expected):
    pipeline = toy_pipeline()
    pipeline.save_pretrained(tmp_path / "model")
    job = job.but(model={"source": str(tmp_path / "model")}).prepare()
    next(getattr(pipeline, component).parameters()).data += 1
    pipeline.save_pretrained(tmp_path / "model")
    assert encoded(job.elsewhere("changed")) == expected
    assert f"the model's {component}/" in job.refusal()


def test_clips_with_one_stem_do_not_collide(job, tmp_path):
    for name, colour in {
        "a/001.mp4": (250, 0, 0),
        "b/001.mp4": (0, 0, 250),
        "a/001.mov": (0, 250, 0),
    }.items():
        write_clip(tmp_path / "stems" / name, plain(colour))
    job = job.but(data={"source": str(tmp_path / "stems")})
    assert encoded(job) == (3, 1)
    means = [read_entry(job.cache, example.target.key)[0]["mean"] for example in job.examples()]
    assert torch.pdist(torch.stack(means).flatten(1)).min() > 1


def test_a_clip_overwritten_after_the_scan_is_not_stored_under_its_old_key(job, clips):
    job.run(until=Stage.ENCODE)
    write_clip(min(clips.glob("*.mp4")), plain((1, 2, 3)), caption=None)
    assert job.stage(Stage.ENCODE).verdict is Verdict.STALE
    assert not list(job.cache.list("v1/latents"))
    assert encoded(job) == (2, 2)


def test_pods_share_the_work_without_overlap(job, clips):
    for number in range(35):
        write_clip(clips / f"{number}.mp4", plain((7 * number, 0, 0)), caption=f"a {number}")
    job = job.but(compute={"nodes": 4})
    assert job.stage(Stage.SCAN).plan.encode_pods == 2
    job.stage(Stage.ENCODE, pods=2, index=1)
    assert [len(list(job.cache.list(kind))) for kind in (cache.LATENTS, cache.TEXTS)] == [18, 18]
    assert job.stage(Stage.SEAL).verdict is Verdict.STALE
    job.stage(Stage.ENCODE, pods=2, index=0)
    assert job.stage(Stage.SEAL).verdict is Verdict.COMPLETE
    assert encoded(job) == (37, 37)


def test_an_added_bucket_redoes_only_the_clips_that_move_to_it(job, clips):
    write_clip(clips / "wide.mp4", plain((1, 2, 3), width=64))
    shapes = [{"frames": 9, "height": height, "width": 32} for height in (32, 16)]
    assert encoded(job.prepare().elsewhere("more").but(data={"buckets": shapes})) == (1, 0)


def test_a_file_that_is_replaced_with_its_size_and_time_kept_is_noticed(job, clips):
    caption = min(clips.glob("*.txt"))
    before, _ = caption.stat(), job.prepare()
    caption.write_text("x" * before.st_size)
    os.utime(caption, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert encoded(job.elsewhere("replaced")) == (0, 1)


def test_a_clip_that_is_only_touched_after_the_scan_is_encoded(job, clips):
    job.run(until=Stage.ENCODE)
    min(clips.glob("*.mp4")).touch()
    assert job.stage(Stage.ENCODE).verdict is Verdict.COMPLETE


def test_a_run_overtakes_one_that_is_stuck_on_its_claims(s3_job, proxy, monkeypatch):
    monkeypatch.setattr("vft_trainer.cache.claims._PATIENCE_SECONDS", 0)
    slow, quick = (s3_job.elsewhere(name).run(until=Stage.ENCODE) for name in "ab")
    one_at_a_time = threading.Lock()  # Uploads come together, and a process can load only one model at once.

    def overtake(request):
        if request.command == "PUT" and "/v1/latents/" in request.path:
            with one_at_a_time:
                quick.stage(Stage.ENCODE)

    proxy.rule = overtake
    assert slow.but(storage={"endpoint": proxy.endpoint}).stage(Stage.ENCODE).verdict is Verdict.COMPLETE
    assert (encoded(slow), encoded(quick)) == ((0, 2), (2, 0))


def requests_of(job, proxy, action):
    seen = []
    proxy.rule = lambda request: seen.append(f"{request.command} {request.path}")
    action(job.but(storage={"endpoint": proxy.endpoint}))
    return seen


def test_an_encoder_that_dies_loses_only_the_clips_in_flight(s3_job, proxy):
    latents = itertools.count()

    def refuse_the_second_latent(request):
        return DENY if request.command == "PUT" and "/v1/latents/" in request.path and next(latents) else None

    proxy.rule = refuse_the_second_latent
    assert s3_job.but(storage={"endpoint": proxy.endpoint}).attempt().verdict is Verdict.REFUSED
    seen = requests_of(s3_job, proxy, lambda job: job.stage(Stage.ENCODE))
    assert re.findall(r"PUT \S+/v1/(latents|texts)/", "\n".join(seen)) == ["latents"]
    assert encoded(s3_job) == (2, 2)


def test_a_repeated_scan_reads_no_clip_or_caption_and_lists_no_entries(s3_job, proxy):
    again = s3_job.prepare().elsewhere("again")
    seen = requests_of(again, proxy, lambda job: job.stage(Stage.SCAN))
    assert [line for line in seen if "/clips/" in line or "%2Flatents" in line or "%2Ftexts" in line] == []
    assert again.examples() == s3_job.examples()


def test_a_first_scan_reads_only_the_ends_of_a_large_clip(s3_job, s3, proxy, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (160, 128, 128, 3), np.uint8)
    size = write_clip(tmp_path / "large/a.mp4", noise).stat().st_size
    job = s3_job.but(data={"source": s3.put_folder(tmp_path / "large", s3.new_bucket() + "/large")})
    ranges = []
    proxy.rule = lambda request: ranges.append(request.headers["Range"]) if ".mp4" in request.path else None
    assert job.but(storage={"endpoint": proxy.endpoint}).scan_dataset()[1].used == 1
    assert size > 2 << 20
    assert ranges == [f"bytes=0-{(1 << 19) - 1}", f"bytes={size - (1 << 19)}-{size - 1}"]


def test_a_scan_that_is_cut_off_continues(job, clips, monkeypatch):
    for number in range(10):
        write_clip(clips / f"{number}.mp4", plain((number, 0, 0)))
    probe, probed = MediaReader.probe, []

    def counting(reader, media):
        if media.key == "9.mp4" and limit:
            raise KeyboardInterrupt
        probed.append(media.key)
        return probe(reader, media)

    monkeypatch.setattr(scan_cache, "_ROWS_IN_A_SHARD", 1)
    monkeypatch.setattr(MediaReader, "probe", counting)
    limit = True
    with pytest.raises(KeyboardInterrupt):
        job.scan_dataset()
    limit = False
    assert job.scan_dataset()[1].used == 12
    assert all(probed.count(f"{number}.mp4") == 1 for number in range(10))
    (merged,) = job.folder.glob("vft-cache/v1/scans/*/headers-*/*")
    merged.write_bytes(merged.read_bytes()[:-9])
    assert job.scan_dataset()[1].used == 12


def test_a_cache_that_was_emptied_by_hand_is_noticed_by_the_scan(job):
    shutil.rmtree(job.prepare().cache.local_path(cache.LATENTS))
    assert encoded(job.elsewhere("again")) == (2, 0)


@pytest.mark.slow
def test_an_entry_that_only_training_finds_missing_is_encoded_again(job, monkeypatch):
    monkeypatch.setattr(inventory, "_SPOT_CHECKS", 1)
    job.prepare().cache.delete(job.examples()[0].target.key)
    assert job.attempt().verdict is Verdict.STALE
    assert job.run().json(paths.RESULT)["latentsEncoded"] == 3


@pytest.mark.parametrize(("room", "fetches"), [(0, 6), (1.5, 4), (2, 2)])
def test_the_disk_keeps_as_many_entries_as_it_may(s3_job, proxy, room, fetches):
    keys = [example.target.key for example in s3_job.prepare().examples()]
    size = s3_job.cache.stat(keys[0]).size

    def read_three_epochs(job):
        pod = Pod(job.prepare().request(Stage.TRAIN), 0)
        reader = CacheReader(pod.run, pod.cache, pod.output, pod.scratch)
        assert all(reader.read(key).keys() == {"mean", "std"} for key in keys * 3)

    job = s3_job.but(compute={"diskCacheGigabytes": (room * size + 1) / 1e9})
    seen = requests_of(job, proxy, read_three_epochs)
    assert sum(line.startswith("GET") and "/v1/latents/" in line for line in seen) == fetches


def age(folder, days):
    for file in folder.rglob("*"):
        os.utime(file, (time.time() - days * 86400,) * 2)


def test_only_entries_that_no_recent_run_names_are_collected(job, clips):
    folder = job.prepare().cache.local_path("")
    write_clip(min(clips.glob("*.mp4")), plain((1, 2, 3)), caption=None)
    recent = job.elsewhere("recent").prepare()
    (folder / "notes.txt").touch()
    age(folder, 40)
    recent.prepare()
    job.cache.write(f"{cache.TEXTS}/young", b"")
    before = set(folder.rglob("*.*"))

    assert "Nothing was deleted; --collect would free" in vft("cache", job.file()).stdout
    assert set(folder.rglob("*.*")) == before
    usage_report = json.loads(vft("cache", folder, "--collect", "--json").stdout)
    unused = {kind: usage["files"] for kind, usage in usage_report["unused"].items()}
    assert unused == {
        "latents": 1,
        "texts": 0,
        "analyses": 0,
        "captions": 0,
        "models": 0,
        "samples": 0,
        "scans": 0,
        "lists": 1,
    }
    assert [run["output"] for run in usage_report["runs"]] == [recent.output.url()]
    assert sorted(file.suffix for file in before - set(folder.rglob("*.*"))) == [
        ".json",
        ".json",
        ".safetensors",
    ]
    assert recent.stage(Stage.SCAN).plan.encode_pods == 0
    assert cache.measure_usage(job.cache, days=50).unused["latents"].files == 0


@pytest.mark.slow
def test_training_renews_the_runs_list(job):
    age(job.prepare().cache.local_path(""), 40)
    assert cache.measure_usage(job.cache, days=30).unused["latents"].files == 2
    job.stage(Stage.TRAIN)
    assert cache.measure_usage(job.cache, days=30).unused["latents"].files == 0
