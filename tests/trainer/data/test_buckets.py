"""Which bucket a clip gets, and which buckets follow from the footage."""

import collections
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.harness.footage import plain, write_clip
from vft.runs import paths
from vft.spec import Bucket
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.derived_buckets import MOST_BUCKETS, Footage, derive_buckets
from vft_trainer.decoding.media_info import MediaInfo, Rejected


def bucket(frames, height, width):
    return Bucket(frames=frames, height=height, width=width)


@pytest.mark.parametrize(
    ("footage", "expected"),
    [
        (MediaInfo(1920, 1080, 60), "49x480x720"),
        (MediaInfo(1920, 1080, 3), "17x480x720"),
        (MediaInfo(1080, 1920, 60), "17x720x480"),
        (MediaInfo(360, 240, 3), "17x256x384"),
        (MediaInfo(512, 512, 60), "49x480x720"),
        (MediaInfo(1920, 1080, still=True), "1x512x512"),
    ],
)
def test_a_clip_gets_the_bucket_that_fits_it_best(footage, expected):
    shapes = [(17, 256, 384), (17, 480, 720), (49, 480, 720), (17, 720, 480), (1, 512, 512)]
    buckets = [bucket(*shape) for shape in shapes]
    assert str(Buckets(buckets, 8, buckets[-1:]).choose(footage)) == expected


@pytest.mark.parametrize(("frames", "rate"), [(121, 24), (161, 32)])
def test_five_seconds_as_video_models_write_them_fill_81_frames(frames, rate):
    assert Buckets([bucket(81, 32, 32)], 16, []).choose(MediaInfo(32, 32, frames / rate)).frames == 81


def in_steps_of_16(wanted):
    return bucket(wanted.frames, *(max(round(side / 16), 1) * 16 for side in (wanted.height, wanted.width)))


def derived(clips, resolutions=(640,), frames=(33, 81)):
    (buckets,) = derive_buckets(
        [Footage(resolutions, frames, collections.Counter(clips))], 16, in_steps_of_16
    )
    return buckets


def test_buckets_have_the_footages_shapes_and_only_those_that_are_used():
    wide, nearly, tall = MediaInfo(1920, 1080, 6), MediaInfo(832, 480, 6), MediaInfo(720, 1280, 3)
    buckets = derived([wide, wide, nearly, tall, MediaInfo(999, 999, still=True)])
    assert list(map(str, buckets)) == ["81x480x848", "33x848x480", "1x640x640"]


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(
    st.lists(st.builds(MediaInfo, *[st.integers(400, 2000)] * 2, st.floats(2.1, 9)), min_size=1, max_size=60)
)
def test_any_footage_gets_few_buckets_of_equal_area(clips):
    buckets = derived(clips, resolutions=(480, 720))
    assert len(buckets) <= MOST_BUCKETS
    sides = [math.sqrt(each.height * each.width) for each in buckets]
    assert all(min(abs(side / wanted - 1) for wanted in (480, 720)) < 0.03 for side in sides)
    assert {Buckets(buckets, 16, []).choose(clip) for clip in clips} == set(buckets)


def test_a_video_that_is_too_short_for_every_length_is_not_taken_for_a_picture():
    buckets = derived([short := MediaInfo(640, 640, 1), MediaInfo(640, 640, still=True)])
    with pytest.raises(Rejected, match="33 frames"):
        Buckets(buckets, 16, buckets).choose(short)


def test_a_run_derives_its_buckets_once(job_for, clips):
    write_clip(clips / "wide.mp4", plain((9, 9, 9), frames=17, width=128))
    Image.new("RGB", (40, 160)).save(clips / "tall.png")
    (clips / "tall.txt").write_text("a picture")
    job = job_for("Wan 2.1").but(data={"buckets": None, "resolutions": [32], "frames": [9, 17]}).prepare()
    assert job.json(paths.DATASET_REPORT)["buckets"] == {"9x32x32": 2, "17x16x64": 1, "1x64x16": 1}
    before = job.json(paths.RUN)["spec"]["data"]["buckets"]
    (clips / "wide.mp4").unlink()
    assert job.prepare().json(paths.RUN)["spec"]["data"]["buckets"] == before
    assert "data.frames was [9, 17] and is now [9]" in job.but(data={"frames": [9]}).refusal()


def test_a_length_that_the_model_cannot_take_is_refused(job):
    assert "data.frames has 10, which cogvideox cannot take" in job.but(data={"frames": [10]}).refusal()
