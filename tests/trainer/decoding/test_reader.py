"""Files are read by their content, laid on a background, and may be folders of frames."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from tests.harness.footage import numbered, numbers_of, plain, write_clip
from vft.common.errors import Stale
from vft.spec import Bucket
from vft.store import open_store
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.decoding.reader import MediaReader

ONE = Bucket(frames=1, height=64, width=64)
FIVE = Bucket(frames=5, height=64, width=64)


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path))


@pytest.fixture
def reader(store):
    return MediaReader(store, 8)


@pytest.fixture
def media(store):
    return lambda path: Media.of(store.stat(path.name))


@pytest.mark.parametrize(
    ("name", "kind", "revision"),
    [
        ("a.jfif", "JPEG", 1),
        ("a.mp4", "PNG", 1),
        ("a.tif", "TIFF", 1),
        ("a.gif", "GIF", 1),
        ("a.avif", "AVIF", 2),
        ("a.heic", "HEIF", 2),
    ],
)
def test_a_picture_is_one_whatever_its_name(tmp_path, reader, media, name, kind, revision):
    Image.fromarray(numbered(78)[77]).save(path := tmp_path / name, kind)
    assert reader.probe(media(path)) == MediaInfo(64, 64, still=True, revision=revision)
    assert numbers_of(reader.decode(media(path), FIVE, 2)) == [77]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_video_of_one_frame_is_a_picture(tmp_path, reader, media, name):
    clip = media(write_clip(tmp_path / name, numbered(78)[77:]))
    assert replace(reader.probe(clip), revision=1) == MediaInfo(64, 64, still=True)
    assert numbers_of(reader.decode(clip, ONE)) == numbers_of(reader.decode(clip, FIVE, 2)) == [77]


def test_a_video_is_one_whatever_its_name(tmp_path, reader, media):
    clip = media(write_clip(tmp_path / "a.mp4", numbered(8)).rename(tmp_path / "a.jpg"))
    assert reader.probe(clip) == MediaInfo(64, 64, 1, 8)
    assert numbers_of(reader.decode(clip, FIVE)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("name", "kind"), [("a.jpg", "picture"), ("a.mp4", "video")])
def test_a_file_that_is_neither_is_rejected_as_what_its_name_says(tmp_path, reader, media, name, kind):
    (path := tmp_path / name).write_text("<html>Access denied</html>")
    with pytest.raises(Rejected, match=f"is damaged or not a {kind}"):
        reader.probe(media(path))


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.avif", "a.gif"])
def test_an_animation_is_a_video(tmp_path, reader, media, name):
    first, *others = map(Image.fromarray, numbered(3))
    first.save(path := tmp_path / name, save_all=True, append_images=others, duration=[500, 250, 500])
    info = reader.probe(media(path))
    assert (info.seconds, info.still) == (1.25, False)
    assert numbers_of(reader.decode(media(path), FIVE, 0.25)) == [0, 0, 1, 1, 2]
    assert reader.decode(media(path), FIVE, 1).seconds == 1.25


def sticker(frames):
    """Thirds that are invisible green, half-transparent red and opaque blue."""
    pixels = np.empty((frames, 64, 64, 4), np.uint8)
    pixels[:, :, :20] = (0, 255, 0, 0)
    pixels[:, :, 20:44] = (200, 0, 0, 128)
    pixels[:, :, 44:] = (0, 0, 200, 255)
    return pixels


def assert_laid_on(background, seen):
    expected = [[background] * 3, [100 + background / 2, background / 2, background / 2], [0, 0, 200]]
    for frame in seen:
        np.testing.assert_allclose(frame[32, [8, 32, 56]], expected, atol=5)


@pytest.mark.parametrize("background", [255, 0])
@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.webm", "libvpx", "yuva420p"),
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.mov", "qtrle", "argb"),
        ("a.mov", "png", "rgba"),
        ("a.mkv", "ffv1", "yuva420p"),
        ("a.avi", "utvideo", "gbrap"),
    ],
)
def test_a_transparent_video_is_laid_on_the_background(
    tmp_path, reader, media, name, codec, pix_fmt, background
):
    options = {"auto-alt-ref": "0", "qmin": "1", "qmax": "4", "crf": "2", "b": "1M"}
    clip = media(write_clip(tmp_path / name, sticker(16), codec=codec, pix_fmt=pix_fmt, options=options))
    assert reader.probe(clip).revision == 2
    for start in (0, 1):
        assert_laid_on(background, reader.decode(clip, FIVE, start, background=background))


@pytest.mark.parametrize("background", [255, 0])
def test_a_transparent_picture_is_laid_on_the_background(tmp_path, reader, media, background):
    Image.fromarray(sticker(1)[0]).save(path := tmp_path / "a.png")
    assert_laid_on(background, reader.decode(media(path), ONE, background=background))


@pytest.mark.parametrize("background", [255, 0])
def test_a_transparent_gif_keeps_its_cache_keys(tmp_path, reader, media, background):
    first, second = map(Image.fromarray, [sticker(1)[0], sticker(1)[0, :, ::-1]])
    first.save(path := tmp_path / "a.gif", append_images=[second], duration=500, disposal=2)
    seen = reader.decode(media(path), FIVE, background=background)
    assert seen[0, 32, 8].tolist() == seen[4, 32, 56].tolist() == [background] * 3
    assert reader.probe(media(path)).revision == 1


@pytest.fixture
def scanned(tmp_path, store, reader):
    """Gives the folder `take`, of twelve frames, as a scan would at that moment."""
    (tmp_path / "take/thumbnails").mkdir(parents=True)
    for number, pixels in enumerate(numbered(12)):
        Image.fromarray(pixels).save(tmp_path / f"take/frame{number}.png")
    for stray in ("._frame0.png", "notes.txt", "thumbnails/frame0.png"):
        (tmp_path / "take" / stray).write_text("not a frame")

    def scan():
        files = [Media.of(entry) for entry in store.list("take") if entry.key.count("/") == 1]
        folder = Media.of_frames("take", files)
        return replace(folder, identity=reader.identity(folder))

    return scan


def test_a_folder_is_a_video_of_its_pictures_in_natural_order(reader, scanned):
    folder = scanned()
    assert (folder.key, folder.is_folder, folder.is_picture) == ("take/", True, False)
    assert reader.probe(folder) == reader.decode(folder, FIVE, 1) == MediaInfo(64, 64, 1.5, 8)
    assert numbers_of(reader.decode(folder, FIVE)) == [0, 1, 2, 3, 4]
    assert numbers_of(reader.decode(folder, FIVE, 7 / 8)) == [7, 8, 9, 10, 11]


def test_only_the_needed_frames_are_fetched(store, reader, scanned, monkeypatch):
    folder = scanned()
    fetched = []
    read_range = store.read_range
    monkeypatch.setattr(store, "read_range", lambda key, *rest: fetched.append(key) or read_range(key, *rest))
    reader.decode(folder, FIVE, 0.5)
    assert sorted(fetched) == [f"take/frame{number}.png" for number in range(4, 9)]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.write_text("<html>"), "has a frame, frame3.png, that is damaged or not a picture"),
        (lambda path: path.write_text(""), "has a frame, frame3.png, that is empty"),
        (
            Image.fromarray(plain((9, 9, 9))[0]).save,
            "has frames of different sizes: frame0.png is 64x64, and frame3.png is 32x32",
        ),
    ],
    ids=["broken", "empty", "smaller"],
)
def test_a_bad_frame_rejects_its_clip(tmp_path, reader, scanned, spoil, reason):
    spoil(tmp_path / "take/frame3.png")
    with pytest.raises(Rejected, match=reason):
        reader.decode(scanned(), FIVE)


def test_a_folder_of_one_picture_is_a_picture_and_one_of_none_is_rejected(tmp_path, reader, scanned):
    for number in range(11):
        (tmp_path / f"take/frame{number}.png").unlink()
    assert reader.probe(scanned()) == MediaInfo(64, 64, still=True)
    assert numbers_of(reader.decode(scanned(), FIVE, 1)) == [11]
    (tmp_path / "take/frame11.png").unlink()
    with pytest.raises(Rejected, match="is a folder without pictures"):
        reader.probe(scanned())


@pytest.mark.parametrize(
    "change",
    [
        lambda take: shutil.copy(take / "frame0.png", take / "frame11.png"),
        lambda take: shutil.copy(take / "frame0.png", take / "frame12.png"),
        lambda take: (take / "frame0.png").rename(take / "frame12.png"),
        shutil.rmtree,
    ],
    ids=["replaced", "added", "reordered", "gone"],
)
def test_a_folder_that_has_changed_is_stale(tmp_path, reader, scanned, change):
    folder = scanned()
    change(tmp_path / "take")
    with pytest.raises(Stale, match="take has changed since it was scanned"):
        reader.decode(folder, FIVE)


def test_a_folder_that_was_only_copied_is_the_same(tmp_path, reader, scanned):
    folder = scanned()
    shutil.copytree(
        (tmp_path / "take").rename(tmp_path / "old"), tmp_path / "take", copy_function=shutil.copy
    )
    assert scanned().stamp != folder.stamp
    assert scanned().identity == folder.identity
    assert numbers_of(reader.decode(folder, FIVE)) == [0, 1, 2, 3, 4]
