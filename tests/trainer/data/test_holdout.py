"""Held-out examples."""

import collections
import itertools
import random
import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.appearances import appearance, flipped
from tests.harness.examples import example
from tests.harness.footage import plain, write_clip, write_shard
from vft.common.errors import UserError
from vft.runs import paths
from vft_trainer.data.holdout import hold_out, with_every_set_measured

FPS = 9
"""So a window lasts a second."""


def film(name, windows, *, apart=1.0, **details):
    return [example(name, start=apart * index, **details) for index in range(windows)]


def held(examples):
    return [each for each in examples if each.held_out]


def test_holding_out_every_clip_is_refused(job):
    assert "leaves none of 2 to train on" in job.but(validation={"holdoutClips": 2}).refusal()


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(st.lists(st.integers(1, 6), min_size=2, max_size=6), st.data())
def test_the_fewest_whole_groups_are_held_out(sizes, data):
    sizes = [*sizes, 3, 3]
    count = data.draw(st.integers(min(max(sizes), sum(sizes) - max(sizes)), sum(sizes) - max(sizes)))
    examples = hold_out([each for n, size in enumerate(sizes) for each in film(str(n), size)], count, FPS)
    groups = {each.group for each in held(examples)}
    assert all(each.held_out == (each.group in groups) for each in examples)
    sums = itertools.accumulate(sorted(sizes, reverse=True))
    assert len(groups) == next(number for number, total in enumerate(sums, 1) if total >= count)
    assert len(held(examples)) >= count == sum(each.measured for each in held(examples))


def test_clips_are_held_out_before_a_film():
    examples = hold_out([*film("film", 100), *(example(f"{n}.mp4") for n in range(8))], 2, FPS)
    assert [each.group.endswith(".mp4") for each in held(examples)] == [True, True]


@pytest.mark.parametrize(
    ("films", "windows", "expected"), [(2, 50, 2), (10, 100, 2), (100, 10, 10), (3, 5, 5)]
)
def test_a_whole_video_is_held_out_only_if_that_costs_little(films, windows, expected):
    examples = hold_out([each for n in range(films) for each in film(str(n), windows)], 2, FPS)
    assert (len(held(examples)), sum(each.measured for each in examples)) == (expected, 2)


def test_clips_without_near_duplicates_are_held_out_first():
    clips = [example(f"{n}.mp4", duplicates="alike" if n < 13 else None) for n in range(16)]
    assert [each.duplicates for each in held(hold_out(clips, 2, FPS))] == [None, None]


def test_clips_that_are_all_alike_cannot_be_split():
    with pytest.raises(UserError, match="near-duplicates of each other"):
        hold_out([example(f"{n}.mp4", duplicates="alike") for n in range(4)], 1, FPS)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from([1, 1, 1, 2, 5, 40, 100]), min_size=1, max_size=8),
    st.sampled_from([0, 0.3, 0.9, 1]),
    st.integers(1, 2),
    st.integers(1, 4),
    st.integers(0, 1000),
)
def test_of_lopsided_footage_about_as_much_is_held_out_as_was_asked_for(sizes, chained, sets, count, seed):
    rng = random.Random(seed)
    bits, clips = 0, []
    for number, size in enumerate([*sizes, 12]):
        for start in range(size):  # A window that is chained is like the one before, and no other.
            bits = flipped(bits, 28, rng) if rng.random() < chained else rng.getrandbits(192)
            text = str(appearance(bits, len(clips)))
            clips.append((bits, example(str(number), start=start, duplicates=text)))
    examples = hold_out([replace(each, set_index=n) for n in range(sets) for _, each in clips], count, FPS)
    marks = [each.held_out for each in examples[: len(clips)]]
    assert [each.held_out for each in examples] == marks * sets
    assert count <= sum(marks) <= count + max(count + 2, 5, len(examples) // 20)
    measured = [place % len(clips) for place, each in enumerate(examples) if each.measured and each.held_out]
    protected = measured if chained > 0.5 else list(itertools.compress(range(len(clips)), marks))
    trained = [bits for (bits, _), is_held_out in zip(clips, marks, strict=True) if not is_held_out]
    assert min((clips[place][0] ^ bits).bit_count() for place in protected for bits in trained) > 30
    assert with_every_set_measured(examples, count) == examples, "as a fork does"


def test_no_larger_film_is_taken_than_is_needed():
    examples = hold_out([*film("long", 50), *film("short", 5), *film("clip", 1)], 3, FPS)
    assert {each.group for each in held(examples)} == {"short"}


@pytest.mark.parametrize(("apart", "unused"), [(1, 0), (0.25, 3)])
def test_of_one_film_a_stretch_is_held_out_that_no_trained_window_touches(apart, unused):
    examples = hold_out(film("film", 20, apart=apart), 2, FPS)
    measured = [each.target.start for each in examples if each.measured]
    trained = [each.target.start for each in examples if not each.held_out]
    assert (len(measured), len(trained)) == (2, 18 - unused)
    assert max(trained) + 1 == min(measured)


def test_windows_that_all_overlap_cannot_be_split():
    with pytest.raises(UserError, match="leaves none of 3 to train on"):
        hold_out(film("film", 3, apart=0.25), 1, FPS)


def test_each_set_gives_its_share_and_one_that_cannot_is_measured_on_training_clips():
    stills = [example(f"{n}.png", frames=1) for n in range(30)]
    clips = [example(f"{n}.mp4", set_index=1) for n in range(10)]
    examples = hold_out([*stills, *clips, *film("film", 6, set_index=2)], 4, FPS)
    assert collections.Counter(each.set_index for each in held(examples)) == {0: 3, 1: 1}
    assert sum(each.measured for each in examples if each.set_index == 2) == 4


def test_a_film_that_is_in_two_sets_is_held_out_of_both():
    examples = hold_out(
        [each for n in range(6) for s in (0, 1) for each in film(str(n), 2, set_index=s)], 2, FPS
    )
    groups = {each.group for each in held(examples)}
    assert len(held(examples)) == 4 * len(groups) > 0


def test_identical_files_are_one_group_in_folders_and_in_shards(job, clips, tmp_path):
    first, second = sorted(clips.glob("*.mp4"))
    shutil.copy(first, clips / "z.mp4")
    (clips / "z.txt").write_text("a copy")
    members = {"a.mp4": first.read_bytes(), "b.mp4": second.read_bytes()}
    write_shard(tmp_path / "shards/0.tar", members)
    write_shard(tmp_path / "shards/1.tar", {"c.mp4": members["a.mp4"]})
    for source in (clips, tmp_path / "shards"):
        examples, _ = job.but(data={"source": str(source), "fallbackCaption": "a"}).scan_dataset()
        assert examples[0].group == examples[2].group != examples[1].group


def test_the_sealed_list_and_the_report_say_what_is_held_out(job, tmp_path):
    for number in range(3):
        write_clip(tmp_path / f"films/{number}.mp4", plain((40 * number, 0, 0), frames=27))
    job = job.but(data={"source": str(tmp_path / "films"), "windows": "all"}, validation={"holdoutClips": 2})
    rows = pq.read_table(job.prepare().output.local_path(paths.EXAMPLE_LIST)).to_pylist()
    assert len({row["media"]["key"] for row in rows if row["held_out"]}) == 1
    report = job.json(paths.DATASET_REPORT)
    assert (sum(row["held_out"] for row in rows), report["heldOut"], report["drawsAnEpoch"]) == (3, 3, 6)
