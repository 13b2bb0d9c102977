import io
import math

import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.harness.footage import clock, numbered, plain, write_clip, write_clip_that_breaks_halfway
from vft.spec import Bucket
from vft_trainer.decoding import pictures, video
from vft_trainer.decoding.media_info import MediaInfo, Rejected, frames_within, too_short


def bucket(frames=9, height=32, width=32):
    return Bucket(frames=frames, height=height, width=width)


def read(path, shape=None, fps=8, start=0):
    """As the scan and then the encoder do."""
    content = path.read_bytes()
    shape = shape or bucket()
    left = (video.probe(io.BytesIO(content)).seconds or math.inf) - start
    if left < math.inf and frames_within(left, fps) < shape.frames:
        raise too_short(left, fps, shape.frames)
    return video.decode(io.BytesIO(content), shape, fps, start).astype(int)


@pytest.mark.parametrize("extension", ["mp4", "mkv", "mov"])
@pytest.mark.parametrize("rate", [8, 24, 30, 60])
def test_frames_are_taken_by_their_time(tmp_path, rate, extension):
    clip = write_clip(tmp_path / f"a.{extension}", clock(np.arange(2 * rate) / rate), rate=rate)
    expected = 100 * np.floor(np.arange(16) / 8 * rate) / rate
    np.testing.assert_allclose(read(clip, bucket(16)).mean(axis=(1, 2, 3)), expected, atol=2)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mpg"])
@pytest.mark.parametrize("start", [0.04, 0.72, 1.3])
def test_a_window_starts_at_its_time(tmp_path, name, start):
    codec = "mpeg2video" if name == "a.mpg" else "libx264"
    clip = write_clip(tmp_path / name, clock(np.arange(62) / 25), rate=25, codec=codec)
    expected = 4 * np.floor((start + np.arange(5) / 5) * 25 + 1e-6)
    seen = video.decode(io.BytesIO(clip.read_bytes()), bucket(5), 5, start)
    np.testing.assert_allclose(seen.mean(axis=(1, 2, 3)), expected, atol=2.5)


def test_an_animated_gif_keeps_its_timing(tmp_path):
    first, *others = map(Image.fromarray, clock([0, 0.5, 1]))
    first.save(tmp_path / "a.gif", append_images=others, duration=[500, 250, 500])
    assert read(tmp_path / "a.gif")[:, 0, 0, 0].tolist() == [0] * 4 + [50] * 2 + [100] * 3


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
        Rejected, match=r"lasts 4.2 s, which gives 68 frames at 16 fps; 101 frames need 6.3 s"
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


def lopsided():
    frames = plain((0, 0, 0), height=64)
    frames[:, :16, :16] = 255
    return frames


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_rotated_or_mirrored_clip_comes_out_upright(tmp_path, turns, mirrored):
    stored = np.ascontiguousarray(np.rot90(lopsided()[:, :, :: -1 if mirrored else 1], -turns, axes=(1, 2)))
    clip = write_clip(
        tmp_path / "a.mp4",
        stored,
        prepare=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    with clip.open("rb") as file:
        assert video.probe(file) == MediaInfo(32, 64, 9 / 8, 8)
    assert np.abs(read(clip, bucket(height=64)) - lopsided()).mean() < 2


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


@pytest.mark.parametrize("tags", [{"colorspace": 1}, {"colorspace": 1, "color_range": 2}, {}])
def test_colours_survive_deinterlacing(tmp_path, tags):
    frames = plain((40, 200, 90))
    clip = write_clip(tmp_path / "a.mp4", frames, prepare=tagged(**tags), options={"x264-params": "tff=1"})
    assert video.probe(io.BytesIO(clip.read_bytes())).revision == 2
    np.testing.assert_allclose(read(clip).mean(axis=(0, 1, 2)), (40, 200, 90), atol=3)


def test_untagged_hd_is_taken_for_bt709(tmp_path):
    clip = write_clip(
        tmp_path / "a.mp4", plain((40, 200, 90), frames=1, width=1280, height=64), matrix="ITU709"
    )
    np.testing.assert_allclose(read(clip, bucket(1)).mean(axis=(0, 1, 2)), (40, 200, 90), atol=3)


@pytest.mark.parametrize(
    ("frames", "times", "reason"),
    [
        (plain((9, 9, 9), frames=3), [0, 12_000, 24_000], "lasts more than 6 hours"),
        (plain((9, 9, 9), height=2, width=64), None, "a strip beyond 20:1"),
    ],
)
def test_a_video_past_a_limit_is_refused_by_its_header(tmp_path, frames, times, reason):
    with pytest.raises(Rejected, match=reason):
        video.probe(io.BytesIO(write_clip(tmp_path / "a.mkv", frames, times=times).read_bytes()))


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_rejected_by_name(tmp_path, transfer, name):
    with pytest.raises(Rejected, match=rf"is HDR \({name}\)"):
        read(write_clip(tmp_path / "a.mp4", plain((9, 9, 9)), prepare=tagged(color_trc=transfer)))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda content: content[:200], "is damaged or not a video"),
        (lambda content: b"<html>Access denied</html>", "is damaged or not a video"),
        (lambda content: b"ffconcat version 1.0\nfile a.mp4\n", "is damaged or not a video"),
    ],
    ids=["cut before its index", "a web page", "a playlist"],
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


def saved(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return io.BytesIO(file.getvalue())


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_a_photo_comes_out_upright(kind):
    exif = Image.Exif()
    exif[274] = 6
    file = saved(Image.fromarray(np.rot90(lopsided()[0])), kind, exif=exif.tobytes())
    info = pictures.probe(file)
    assert (info.width, info.height, info.still) == (32, 64, True)
    assert np.abs(pictures.decode(file, bucket(1, 64, 32)).astype(int) - lopsided()[:1]).mean() < 3


@pytest.mark.parametrize(
    ("file", "colour"),
    [
        (saved(Image.new("RGBA", (8, 8), (255, 0, 0, 0)), "PNG"), (255, 255, 255)),
        (saved(Image.new("I;16", (8, 8), 0x8000), "PNG"), (128, 128, 128)),
        (saved(Image.new("I;16B", (8, 8), 0x8080), "TIFF"), (128, 128, 128)),
        (saved(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG"), (0, 255, 255)),
        (saved(Image.new("RGB", (8, 8), "red"), "PNG", icc_profile=b"not a profile"), (255, 0, 0)),
    ],
    ids=["transparent", "16-bit", "big-endian", "cmyk", "broken profile"],
)
def test_a_pictures_colours_are_a_viewers(file, colour):
    np.testing.assert_allclose(pictures.decode(file, bucket(1))[0, 0, 0], colour, atol=2)


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
    file = saved(Image.new("RGB", (8, 8), "red"), "PNG", icc_profile=swapped)
    np.testing.assert_allclose(pictures.decode(file, bucket(1))[0, 0, 0], (0, 0, 255), atol=2)


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (io.BytesIO(b"<html>"), "is damaged or not a picture"),
        (saved(Image.new("1", (9000, 9000)), "PNG"), "the limit is 8192x4320"),
        (saved(Image.new("F", (8, 8), 0.5), "TIFF"), "has 32-bit or signed samples"),
        (saved(Image.new("RGB", (8, 8)), "HEIF", transfer_characteristics=16), r"is HDR \(PQ\)"),
    ],
    ids=["a web page", "huge", "floats", "hdr"],
)
def test_an_unusable_picture_is_rejected(file, reason):
    with pytest.raises(Rejected, match=reason):
        pictures.probe(file)


@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "JPEG", "PNG", "TIFF"])
def test_a_picture_that_is_cut_short_is_rejected(kind):
    content = saved(Image.fromarray(numbered(1, grain=60)[0]), kind).getvalue()
    with pytest.raises(Rejected, match="is damaged"):
        pictures.decode(io.BytesIO(content[: len(content) * 3 // 4]), bucket(1))
