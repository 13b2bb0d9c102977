"""Conditions by role: a new one takes a task and a column name, and each has a cache entry of its own."""

import numpy as np
import pytest
import torch
from PIL import Image

from tests.harness.footage import clock, plain, write_clip, write_clip_that_overstates_its_length
from tests.harness.reference import CPU, parts_of
from vft import paths
from vft.stages import Stage
from vft_trainer.cache.entries import read_entry
from vft_trainer.engine.loss import Loss
from vft_trainer.families.cogvideox import CogVideoX
from vft_trainer.families.encoders import ConditionEncoder
from vft_trainer.families.tasks.base import Role
from vft_trainer.families.tasks.text_to_video import TextToVideo
from vft_trainer.models.denoiser import build_empty, load_weights
from vft_trainer.models.weights import Weights
from vft_trainer.scanning import columns

pytestmark = pytest.mark.slow


class MaskEncoder(ConditionEncoder):
    def encode(self, pipeline, pixels, bucket):
        size = self.vae.geometry.latent(bucket)[1:]
        return {"share": torch.nn.functional.interpolate((pixels[:, :1] + 1) / 2, size, mode="area")[0]}

    def shapes(self, bucket):
        return {"share": (1, *self.vae.geometry.latent(bucket)[1:])}


class MaskedTextToVideo(TextToVideo):
    def __init__(self, pipeline, vae):
        super().__init__(pipeline, Role("lossMask", "mask", MaskEncoder(vae), is_video=True))

    def masked(self, squared_error, conditions):
        return squared_error * conditions["lossMask"]["share"]


@pytest.fixture
def add_masks(monkeypatch):
    """All that the product is told of the new role."""

    def add():
        monkeypatch.setattr(
            CogVideoX, "_tasks", lambda self: [MaskedTextToVideo("CogVideoXPipeline", self.vae)]
        )
        monkeypatch.setitem(columns.CONDITIONS, "lossMask", ("mask",))

    return add


def write_table(clips, column, rows):
    (clips / "metadata.csv").write_text(
        f"video,{column},caption\n" + "".join(f"{a},{b},a disc\n" for a, b in rows)
    )


def two_clips(clips):
    return sorted(path.name for path in clips.glob("a-*.mp4"))


def encoded(job):
    """The targets and the conditions that preparing the job added to the cache."""
    stats = [job.json(entry.key) for entry in job.prepare().output.list(paths.ENCODE_STATS)]
    return tuple(sum(each[kind] for each in stats) for kind in ("latentsEncoded", "conditionsEncoded"))


def problems(job):
    return {each["path"]: each["reason"] for each in job.json(paths.DATASET_REPORT)["problems"]}


def first_losses(job):
    run = parts_of(job)
    module = build_empty(run.family.denoiser, run.spec.train)
    load_weights(module, Weights(run.pod.model.folder("transformer")), 0, CPU, lambda _: None)
    loss = Loss(run.family.denoiser, run.family.task, run.spec, module, CPU)
    return torch.cat([loss(module, batch) for batch in next(run.batches.after(0))]).detach()


def test_a_new_role_reaches_the_loss_and_encodes_no_video_again(job, clips, add_masks):
    write_clip(clips / "white.mkv", plain((255, 255, 255)))
    write_clip(clips / "black.mkv", plain((0, 0, 0)))
    write_table(clips, "mask", zip(two_clips(clips), ("white.mkv", "black.mkv"), strict=True))
    assert encoded(job) == (2, 0)
    unmasked = first_losses(job)

    add_masks()
    masked = job.elsewhere("masked")
    assert encoded(masked) == (0, 2)
    assert sorted((first_losses(masked) / unmasked).tolist()) == pytest.approx([0, 0, 1, 1], abs=0.01)


def test_a_video_condition_is_cut_as_its_target_and_a_missing_one_is_named(job, clips, add_masks):
    write_clip(clips / "long.mkv", clock(np.arange(18) / 8))
    write_clip(clips / "short.mkv", plain((9, 9, 9), frames=4))
    first, second = two_clips(clips)
    write_table(clips, "mask", [("long.mkv", "long.mkv"), (first, ""), (second, "short.mkv")])
    add_masks()
    job = job.but(data={"windowSeconds": 1, "maxRejectedPercent": 50}).prepare()

    shares = [read_entry(job.cache, each.conditions["lossMask"].key)[0]["share"] for each in job.examples()]
    assert [2.55 * share.mean().item() for share in shares] == pytest.approx([0.5, 1.5], abs=0.03)
    assert problems(job) == {
        first: "has no mask; list one in a table, in the column mask",
        second: "has a mask, short.mkv, that has too few frames",
    }


@pytest.mark.parametrize(("name", "more"), [("CogVideoX 1.5 I2V", 2), ("LTX I2V", 0)])
def test_a_listed_first_frame_is_encoded_once_and_its_clips_not_again(job_for, clips, name, more):
    job = job_for(name)
    assert encoded(job) == (2, more)
    Image.new("RGB", (64, 32), "red").save(clips / "first.png")
    write_table(clips, "image", [(clip, "first.png") for clip in two_clips(clips)])
    assert encoded(job.elsewhere("listed")) == (0, 1)


def test_image_to_video_takes_its_targets_from_a_text_to_video_run(job_for):
    assert encoded(job_for("Wan 2.1")) == (2, 0)
    assert encoded(job_for("Wan 2.1 I2V").elsewhere("conditioned")) == (0, 2)


def test_a_bad_part_costs_no_example_that_shares_only_a_good_one(job_for, clips):
    Image.new("RGB", (64, 32), "red").save(clips / "good.png")
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 64, 3), np.uint8)).save(clips / "cut.png")
    (clips / "cut.png").write_bytes((clips / "cut.png").read_bytes()[:3000])
    write_clip_that_overstates_its_length(clips / "short.mkv", frames=4)
    clip, _ = two_clips(clips)
    write_table(clips, "image", [("short.mkv", "good.png"), (clip, "cut.png"), (clip, "good.png")])
    job = job_for("LTX I2V").but(data={"maxRejectedPercent": 70}).prepare()

    (example,) = job.examples()
    assert (example.path, example.conditions["firstFrame"].media.path) == (clip, "good.png")
    assert problems(job)[clip].startswith("has a first frame, cut.png, that is damaged")
    assert job.elsewhere("again").stage(Stage.SCAN).plan.encode_pods == 0


def test_conditions_follow_a_target_into_a_shorter_bucket(job_for, clips):
    write_clip_that_overstates_its_length(clips / "nine.mkv", frames=9)
    buckets = [{"frames": frames, "height": 32, "width": 32} for frames in (9, 17)]
    job = job_for("Wan 2.1 I2V").but(data={"buckets": buckets}).prepare()
    condition = job.examples()[-1].conditions["firstFrame"]
    assert (job.examples()[-1].path, read_entry(job.cache, condition.key)[0]["picture"].shape[1]) == (
        "nine.mkv",
        3,
    )
