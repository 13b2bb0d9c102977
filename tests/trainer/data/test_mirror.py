"""Mirrored clips, and caption dropout by set."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from tests.harness.footage import (
    add_sound,
    frames_of,
    tone,
    write_clip,
    write_clip_that_overstates_its_length,
)
from tests.harness.pairs import DISC, SQUARE, preferring
from tests.harness.reference import parts_of, view_of
from tests.harness.tiers import quick_only
from vft.protocol.stages import Stage
from vft.runs import cache, history, paths, record_files
from vft.runs.cache import CacheReferences
from vft_trainer.cache.entries import read_entry
from vft_trainer.encoding.example_reader import ExampleReader

LOSSLESS = {"codec": "libx264rgb", "pix_fmt": "rgb24", "options": {"crf": "0"}, "caption": None}


def entries_of(job, side):
    """All that the cache has for one side of an example."""
    keys = {role: condition.key for role, condition in side.conditions.items()} | {"target": side.target.key}
    keys["caption"] = parts_of(job).batches.keys.own_captions(side)[0].key
    return {name: read_entry(job.cache, key)[0] for name, key in keys.items()}


def flipped_copy(clips):
    """Also writes the clips themselves without loss, so that the two folders differ in nothing else."""
    flipped = shutil.copytree(clips, clips.with_name("flipped"))
    for clip in clips.rglob("*.mp4"):
        frames = frames_of(clip)
        write_clip(clip, frames, **LOSSLESS)
        write_clip(flipped / clip.relative_to(clips), frames[:, :, ::-1].copy(), **LOSSLESS)
    for picture in flipped.rglob("*.png"):
        ImageOps.mirror(Image.open(picture)).save(picture)
    return flipped


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", quick_only(["Wan VACE", "Wan 2.1 I2V", "Wan FLF2V", "Qwen-Image-Edit"], ["Wan 2.1 I2V"])
)
def test_a_mirror_image_has_the_entries_of_footage_that_was_flipped_beforehand(job_for, clips, name):
    job = job_for(name)
    job = job.but(data={"buckets": [job.settings["data"]["buckets"][0] | {"width": 32}]})
    for clip in clips.glob("*.mp4"):
        Image.fromarray(np.triu(np.full((32, 32), 255, np.uint8))).save(clips / f"{clip.stem}-masklabel.png")
    flipped = job.elsewhere("flipped").but(data={"source": str(flipped_copy(clips))}).prepare()
    mirrored = job.but(data={"mirror": True}).prepare()
    for example, other in zip(mirrored.examples(), flipped.examples(), strict=True):
        as_filmed, mirror_image = (entries_of(mirrored, side) for side in example.sides)
        torch.testing.assert_close(mirror_image, entries_of(flipped, other), atol=1e-4, rtol=0)
        assert not torch.equal(as_filmed["lossMask"]["weights"], mirror_image["lossMask"]["weights"])
        assert not torch.allclose(
            as_filmed["target"]["mean"].flip(-1), mirror_image["target"]["mean"], atol=0.01
        )


@pytest.mark.release
def test_a_mirror_images_sound_changes_sides(job_for, clips):
    job = job_for("LTX-2").but(data={"mirror": True})
    clip = write_clip(clips / "sided.mp4", frames_of(next(clips.glob("*.mp4"))))
    add_sound(clip, tone(500, seconds=9 / 8) * np.array([[1], [0]], np.float32))
    run = parts_of(job.prepare())
    (example,) = (example for example in job.examples() if example.path == "sided.mp4")
    reader = ExampleReader(run.spec.data, run.pod.store)
    encoder = run.family.task.roles[-1].encoder
    assert [abs(reader.audio(side, encoder)).max(axis=1).argmax() for side in example.sides] == [0, 1]
    assert len({side.conditions["audio"].key for side in example.sides}) == 2


def test_mirroring_adds_entries_and_changes_neither_the_examples_nor_the_split(job):
    plain = job.but(validation={"holdoutClips": 1}).prepare()
    mirrored = plain.elsewhere("mirrored").but(data={"mirror": True}).prepare()
    assert [example.as_filmed() for example in mirrored.examples()] == plain.examples()
    (stats,) = (mirrored.json(entry.key) for entry in mirrored.output.list(paths.ENCODE_STATS))
    assert (stats["latentsEncoded"], stats["textsEncoded"]) == (2, 0)

    keys = [example.mirrored().target.key for example in mirrored.examples()]
    references = record_files.load(
        mirrored.cache, parts_of(mirrored).batches.keys.references, CacheReferences
    )
    assert all(key in references and cache.CACHE_FILES.fullmatch(key) for key in keys)
    mirrored.cache.delete(keys[0])
    assert mirrored.stage(Stage.SCAN).plan.encode_pods == 1


@pytest.mark.release
def test_a_mirror_image_follows_its_clip_into_a_shorter_bucket_or_out_of_the_run(job, clips):
    write_clip_that_overstates_its_length(clips / "nine.mkv", frames=9)
    write_clip_that_overstates_its_length(clips / "four.mkv", frames=4)
    shapes = [{"frames": frames, "height": 32, "width": 32} for frames in (9, 17)]
    job = job.but(data={"buckets": shapes, "maxRejectedPercent": 25, "mirror": True}).prepare()
    report = job.json(paths.DATASET_REPORT)
    assert (report["buckets"], report["rejected"]) == ({"9x32x32": 3}, 1)
    assert len(job.cache.present(key for example in job.examples() for key in example.latent_keys)) == 6


def test_the_clips_of_a_pair_are_mirrored_together(job_for, monkeypatch):
    job = preferring(job_for("Wan 2.1"), (SQUARE, DISC)).but(data={"mirror": True}).prepare()
    (pair,) = job.examples()
    batches, keys_read = parts_of(job).batches, []
    read = batches.cache.read
    monkeypatch.setattr(batches.cache, "read", lambda key: keys_read.append(key) or read(key))
    list(batches.after(0))
    counts = [[keys_read.count(clip.target.key) for clip in side.clips] for side in pair.sides]
    assert len(job.cache.present(pair.latent_keys)) == 4
    assert all(preferred == rejected > 0 for preferred, rejected in counts)
    assert sum(map(sum, counts)) == 2 * 24


def test_half_of_the_draws_are_mirrored_and_no_held_out_clip_is_drawn_on_either_side(job, monkeypatch):
    job = job.but(data={"mirror": True}, train={"steps": 25}, validation={"holdoutClips": 1}).prepare()
    batches, keys_read = parts_of(job).batches, []
    read = batches.cache.read
    monkeypatch.setattr(batches.cache, "read", lambda key: keys_read.append(key) or read(key))
    trained, held_out = sorted(job.examples(), key=lambda example: example.held_out)
    list(batches.after(0))
    as_filmed, mirrored = map(keys_read.count, trained.latent_keys)
    assert as_filmed + mirrored == 100
    assert 35 < mirrored < 65
    keys_read.clear()
    list(batches.held_out([held_out]))
    assert set(keys_read) == {held_out.target.key, held_out.text_key}


@pytest.mark.release
def test_a_fork_may_mirror_and_keeps_its_parents_measure_but_a_started_run_may_not(job):
    parent = job.but(train={"steps": 1}, validation={"holdoutClips": 1}).run()
    changed = parent.but(data={"mirror": True}, train={"steps": 2})
    assert "data.mirror was false and is now true" in changed.refusal()
    fork = changed.elsewhere("fork").but(train={"from": {"run": parent.spec.storage.output}}).run()
    first, *_, last = history.load_metrics(fork.output)
    assert (last.step, last.held_out_measure) == (2, first.held_out_measure)


def test_the_scan_warns_of_mirrored_clips_whose_captions_name_a_side(job):
    _, report = job.but(data={"mirror": True}).scan_dataset()
    (warning,) = report.warnings
    assert "1 mirrored clip, such as a-red-square-slides-right.mp4, say left or right" in warning


@pytest.mark.parametrize(("of_the_run", "of_the_sets"), [(0, [1, None]), (1, [None, 0])])
def test_a_sets_caption_dropout_takes_the_place_of_the_runs(job, clips, of_the_run, of_the_sets):
    sets = [
        {"source": str(clips), "captionDropout": share, "lossWeight": weight}
        for weight, share in enumerate(of_the_sets, 1)
    ]
    job = job.but(data={"source": None, "sets": sets}, train={"captionDropout": of_the_run}).prepare()
    batches = parts_of(job).batches
    empty = batches.read_caption(batches.keys.caption(""))["embeddings"]
    is_dropped = {
        (batch.weights.item(), torch.equal(view_of(batch).inputs.text["embeddings"][0], empty))
        for step in batches.after(0)
        for batch in step
    }
    assert is_dropped == {(1, True), (2, False)}
