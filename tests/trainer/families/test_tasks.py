"""Conditions by role, each of which has a cache entry of its own."""

import numpy as np
import pytest
from PIL import Image

from tests.harness.footage import write_clip_that_overstates_its_length
from vft.protocol.stages import Stage
from vft.runs import paths
from vft_trainer.cache.entries import read_entry

pytestmark = pytest.mark.slow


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


@pytest.mark.parametrize(("name", "more"), [("Wan 2.1 I2V", 2), ("LTX I2V", 0)])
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
