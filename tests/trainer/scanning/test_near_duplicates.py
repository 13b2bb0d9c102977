"""The search for near-duplicates finds what comparing every pair finds."""

import random

import numpy as np
import pytest

from tests.harness.appearances import KINDS, appearance, appearances, flipped
from tests.harness.footage import shot, write_clip
from vft.protocol.stages import Stage
from vft_trainer.scanning.near_duplicates import NearDuplicates


def first_alike(window, earlier):
    def is_alike(other):
        differing = sum((a ^ b).bit_count() for a, b in zip(window.hashes, other.hashes, strict=True))
        return differing <= (6 if other.shot == window.shot else 30)

    return next((str(place) for place, other in enumerate(earlier) if is_alike(other)), None)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keeps_duplicates", [False, True])
def test_the_search_is_exact(kind, keeps_duplicates):
    rng = random.Random(kind)
    windows = appearances(kind, 400)
    for _ in range(200):  # Copies on both sides of both limits.
        original = rng.choice(windows)
        bits = sum(part << 64 * frame for frame, part in enumerate(original.hashes))
        own_shot = rng.choice([original.shot, rng.getrandbits(60)])
        windows.append(appearance(flipped(bits, rng.choice([0, 6, 7, 29, 30, 30, 31]), rng), own_shot))
    search, kept = NearDuplicates(), []
    for window in windows:
        original = first_alike(window, kept)
        assert search.original_of(window) == original
        if keeps_duplicates or original is None:
            search.add(str(len(kept)), window)
            kept.append(window)


def analyzed(job):
    job.run(until=Stage.ANALYZE).stage(Stage.ANALYZE)
    return job.scan_dataset()


def test_one_source_may_be_in_two_sets_and_still_loses_its_duplicates(job, tmp_path):
    for name, frames in {"all/a": shot(0), "all/b": shot(1), "all/c": shot(1) // 10 * 9}.items():
        write_clip(tmp_path / f"{name}.mp4", frames)
    for name, frames in {"more/d": shot(0) // 10 * 9, "more/e": shot(2)}.items():
        write_clip(tmp_path / f"{name}.mp4", frames)
    sets = [
        {"source": str(tmp_path / "all"), "name": "large"},
        {
            "source": str(tmp_path / "all"),
            "name": "small",
            "buckets": [{"frames": 9, "height": 16, "width": 16}],
        },
        {"source": str(tmp_path / "more")},
    ]
    examples, report = analyzed(job.but(data={"source": None, "sets": sets, "leaveOut": ["duplicate"]}))
    assert [each.group for each in examples] == ["large: a.mp4", "large: b.mp4"] * 2 + ["more: e.mp4"]
    assert {each.path: each.reason for each in report.left_out_windows} == {
        "large: c.mp4": "looks like large: b.mp4",
        "small: c.mp4": "looks like small: b.mp4",
        "more: d.mp4": "looks like large: a.mp4",
    }


def test_clips_of_one_pan_do_not_take_each_other_out_of_training(job, tmp_path):
    pan = np.pad(shot(0, 200), [(0, 0), (16, 16), (0, 0), (0, 0)])
    for number in range(8):
        write_clip(tmp_path / f"pan/{number}.mp4", pan[2 * number : 2 * number + 9])
    job = job.but(
        data={"source": str(tmp_path / "pan"), "cropBlackBars": True}, validation={"holdoutClips": 1}
    )
    examples = job.prepare().examples()
    (measured,) = (number for number, each in enumerate(examples) if each.measured)
    held_out = [number for number, each in enumerate(examples) if each.held_out]
    assert held_out == [number for number in range(8) if abs(number - measured) <= 1]
