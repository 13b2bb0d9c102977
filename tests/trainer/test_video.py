import io

import numpy as np
import pytest

from tests.harness.footage import plain, write_clip, write_clip_that_breaks_halfway
from vft.spec import Bucket
from vft_trainer.data import video
from vft_trainer.data.buckets import choose_bucket
from vft_trainer.data.video import Footage, Rejected


def bucket(frames=9, height=32, width=32):
    return Bucket(frames=frames, height=height, width=width)


def read(path, shape=None, fps=8):
    """As the scan and then the encoder do."""
    content = path.read_bytes()
    chosen = choose_bucket(video.probe(io.BytesIO(content)), [shape or bucket()], fps)
    return video.decode(io.BytesIO(content), chosen, fps).astype(int)


def clock(times):
    """Frames whose brightness tells their time, at 100 levels a second."""
    return np.concatenate([plain([round(100 * time)] * 3, frames=1) for time in times])


@pytest.mark.parametrize("extension", ["mp4", "mkv", "mov"])
@pytest.mark.parametrize("rate", [8, 24, 30, 60])
def test_frames_are_taken_by_their_time(tmp_path, rate, extension):
    clip = write_clip(tmp_path / f"a.{extension}", clock(np.arange(2 * rate) / rate), rate=rate)
    expected = 100 * np.floor(np.arange(16) / 8 * rate) / rate
    np.testing.assert_allclose(read(clip, bucket(16)).mean(axis=(1, 2, 3)), expected, atol=2)


def test_a_frame_stays_until_the_next_is_due(tmp_path):
    times = [0, 0.01, 0.2, 0.9, 1.0, 1.2]
    seen = read(write_clip(tmp_path / "a.mp4", clock(times), times=times)).mean(axis=(1, 2, 3))
    np.testing.assert_allclose(seen, [0, 1, 20, 20, 20, 20, 20, 20, 100], atol=2)


@pytest.mark.parametrize(("frames", "rate", "extension"), [(65, 16, "mp4"), (49, 24, "mkv"), (17, 30, "mkv")])
def test_an_exact_length_fits_with_no_frame_repeated(tmp_path, frames, rate, extension):
    clip = write_clip(tmp_path / f"a.{extension}", clock(np.arange(frames) * 0.035), rate=rate)
    assert (np.diff(read(clip, bucket(frames), rate).mean(axis=(1, 2, 3))) > 0).all()


def test_the_briefest_clip_fills_a_bucket_of_one_frame(tmp_path):
    assert len(read(write_clip(tmp_path / "a.mp4", plain((0, 0, 0), frames=3), rate=30), bucket(1))) == 1


def test_a_short_clip_is_told_what_it_lacks(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", plain((0, 0, 0), frames=101), rate=24)
    with pytest.raises(
        Rejected, match=r"lasts 4.2 s, which gives 67 frames at 16 fps; 101 frames need 6.3 s"
    ):
        read(clip, bucket(101), 16)


@pytest.mark.parametrize("pixel_shape", [1, 2])
def test_a_picture_is_cropped_and_never_stretched(tmp_path, pixel_shape):
    frames = plain((0, 0, 0), height=64, width=192 // pixel_shape)
    frames[:, 16:48, 80 // pixel_shape : 112 // pixel_shape] = 255

    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = pixel_shape

    lit = read(write_clip(tmp_path / "a.mp4", frames, prepare=prepare))[0, ..., 0] > 127
    assert lit.sum() == lit[8:24, 8:24].sum() == 16 * 16


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotated_clip_comes_out_upright(tmp_path, turns):
    upright = plain((0, 0, 0), height=64)
    upright[:, :16, :16] = 255
    stored = np.ascontiguousarray(np.rot90(upright, -turns, axes=(1, 2)))
    clip = write_clip(
        tmp_path / "a.mp4", stored, prepare=lambda stream: stream.set_display_rotation(90 * turns)
    )
    with clip.open("rb") as file:
        assert video.probe(file) == Footage(32, 64, 9 / 8)
    assert np.abs(read(clip, bucket(height=64)) - upright).mean() < 2


def tagged(**tags):
    def prepare(stream):
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)

    return prepare


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"prepare": tagged(colorspace=1)},
        {"prepare": tagged(colorspace=1, color_range=2)},
        {"pix_fmt": "yuv420p10le"},
    ],
    ids=["bt601", "bt709", "full range", "10-bit"],
)
def test_colours_survive(tmp_path, saved):
    clip = write_clip(tmp_path / "a.mp4", plain((40, 200, 90)), **saved)
    np.testing.assert_allclose(read(clip).mean(axis=(0, 1, 2)), (40, 200, 90), atol=3)


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_rejected_by_name(tmp_path, transfer, name):
    with pytest.raises(Rejected, match=rf"is HDR \({name}\)"):
        read(write_clip(tmp_path / "a.mp4", plain((9, 9, 9)), prepare=tagged(color_trc=transfer)))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[:200], "is damaged or not a video"),
        (lambda content: b"<html>Access denied</html>", "is damaged or not a video"),
        (lambda content: b"ffconcat version 1.0\nfile a.mp4\n", "is damaged or not a video"),
    ],
    ids=["empty", "cut before its index", "a web page", "a playlist"],
)
def test_a_broken_file_is_rejected(tmp_path, monkeypatch, damage, reason):
    monkeypatch.chdir(tmp_path)
    content = write_clip(tmp_path / "a.mp4", plain((9, 9, 9))).read_bytes()
    with pytest.raises(Rejected, match=reason):
        video.probe(io.BytesIO(damage(content)))


def test_only_decoding_finds_a_clip_that_breaks_halfway(tmp_path):
    clip = write_clip_that_breaks_halfway(tmp_path / "a.mp4")
    assert video.probe(io.BytesIO(clip.read_bytes())).seconds == 9 / 8
    with pytest.raises(Rejected):
        read(clip)


@pytest.mark.parametrize(
    ("footage", "expected"),
    [
        (Footage(1920, 1080, 60), "49x480x720"),
        (Footage(1920, 1080, 3), "17x480x720"),
        (Footage(1080, 1920, 60), "17x720x480"),
        (Footage(360, 240, 3), "17x256x384"),
    ],
)
def test_a_clip_gets_the_bucket_that_fits_it_best(footage, expected):
    buckets = [bucket(17, 256, 384), bucket(17, 480, 720), bucket(49, 480, 720), bucket(17, 720, 480)]
    assert str(choose_bucket(footage, buckets, 8)) == expected
