import itertools

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.harness.footage import faded, plain, shot, write_clip
from vft.spec import Bucket
from vft.store import open_store
from vft_trainer.decoding.crop import Crop
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.reader import MediaReader


def opened(path, fps=8):
    store = open_store(str(path.parent))
    return MediaReader(store, fps), Media.of(store.stat(path.name))


def analysis_of(path):
    reader, media = opened(path)
    return reader.analyze(media, reader.probe(media))


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("a.mp4", "libx264", 25), ("a.mkv", "libx264", 24), ("a.avi", "mpeg4", 30), ("a.ts", "mpeg2video", 25)],
)
def test_all_hard_cuts_are_found_to_the_frame(tmp_path, name, codec, rate):
    lengths = [1, *np.random.default_rng(rate).integers(4, 60, 30).tolist(), 1]
    frames = np.concatenate([shot(seed, length, speed=seed % 3) for seed, length in enumerate(lengths)])
    shots = analysis_of(write_clip(tmp_path / name, frames, codec=codec, rate=rate)).shots
    ends = list(itertools.accumulate(lengths))
    assert (shots * rate).round().tolist() == [
        [start, end] for start, end in zip([0, *ends], ends, strict=False)
    ]


def test_no_shot_holds_a_fade_or_the_black_between(tmp_path):
    parts = [
        faded(shot(0, 60), in_over=10, out_over=12),
        plain(0, frames=8, height=64, width=96),
        faded(shot(1, 50), in_over=12),
    ]
    shots = analysis_of(write_clip(tmp_path / "a.mp4", np.concatenate(parts), rate=25)).shots * 25
    assert shots[shots[:, 1] - shots[:, 0] > 5] == pytest.approx(np.array([[10, 48], [80, 118]]), abs=2)


def test_each_measure_follows_what_it_names(tmp_path):
    grain = np.random.default_rng(0).integers(0, 25, (1, 64, 96, 1), np.uint8)
    usual = shot(0) // 8 * 7 + grain
    blurred = np.stack(
        [np.asarray(Image.fromarray(each).filter(ImageFilter.GaussianBlur(2))) for each in usual]
    )
    clips = {
        "usual": usual,
        "fast": shot(0, speed=4),
        "dark": usual // 2,
        "blurred": blurred,
        "frozen": shot(0, speed=0),
    }
    found = {
        name: analysis_of(write_clip(tmp_path / f"{name}.mp4", each)).between(0, 2)
        for name, each in clips.items()
    }
    measures = {name: each.measures() for name, each in found.items()}
    assert measures["fast"]["motion"] > 2 * measures["usual"]["motion"] > 0.5
    assert measures["usual"]["brightness"] == pytest.approx(2 * measures["dark"]["brightness"], rel=0.05)
    assert measures["usual"]["sharpness"] > 2 * measures["blurred"]["sharpness"]
    assert [name for name, each in found.items() if each.is_frozen or each.is_black] == ["frozen"]


@pytest.mark.parametrize("bars", [(32, 0), (0, 40), (16, 24)])
def test_bars_are_cut_off_whole_and_a_dark_background_is_not(tmp_path, bars):
    rows, columns = bars
    boxed = np.pad(shot(0, height=128, width=192), [(0, 0), (rows, rows), (columns, columns), (0, 0)])
    reader, media = opened(path := write_clip(tmp_path / "a.mp4", boxed))
    crop = Crop.inside_bars(*analysis_of(path).between(0, 2).bars(), reader.probe(media))
    assert (crop.top, crop.left) == pytest.approx(bars, abs=3)
    pixels = reader.decode_cropped(media, Bucket(frames=9, height=32, width=48), 0, crop)
    assert pixels.shape == (9, 32, 48, 3)
    assert np.abs(pixels - shot(0, height=128, width=192)[:9, 2::4, 2::4].astype(int)).mean() < 12
    assert pixels.mean(axis=-1).min() > 30

    moon = np.hypot(*np.mgrid[-64:64, -96:96]) < 40
    path = write_clip(tmp_path / "moon.mp4", shot(0, height=128, width=192) * moon[..., None])
    assert analysis_of(path).between(0, 2).bars() == (0, 0)
