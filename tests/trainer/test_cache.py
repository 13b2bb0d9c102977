"""Nothing is encoded twice, and nothing stale is used."""

import shutil

import pytest
import torch

from tests.harness.footage import plain, write_clip
from vft import layout
from vft.stages import Stage, Verdict
from vft_trainer.data.entries import read_entry
from vft_trainer.data.samples import load_samples
from vft_trainer.demo.toy import toy_pipeline


def encoded(job):
    """The latents and the texts that preparing the job added to the cache."""
    tallies = [job.json(entry.key) for entry in job.prepare().output.list(layout.TALLIES)]
    return tuple(sum(tally[kind] for tally in tallies) for kind in ("latentsEncoded", "textsEncoded"))


def test_a_second_run_starts_no_encoder(s3_job):
    assert encoded(s3_job) == (2, 2)
    again = s3_job.elsewhere("again").but(train={"learningRate": 1, "precision": "bf16", "seed": 5})
    assert again.stage(Stage.SCAN).plan.encode_pods == 0


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"data": {"fps": 16}}, (2, 0)),
        ({"data": {"buckets": [{"frames": 9, "height": 16, "width": 32}]}}, (2, 0)),
        ({"data": {"encoderPrecision": "bf16"}}, (2, 2)),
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
    means = [read_entry(job.cache, s.latent_key)["mean"] for s in load_samples(job.output, layout.SAMPLES)]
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
    assert len(list(job.cache.list())) == 37
    assert job.stage(Stage.SEAL).verdict is Verdict.STALE
    job.stage(Stage.ENCODE, pods=2, index=0)
    assert job.stage(Stage.SEAL).verdict is Verdict.COMPLETE
    assert encoded(job) == (37, 37)
