"""A fork holds out what its parent did, whatever becomes of the files and the windows."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.examples import example
from vft.common.errors import UserError
from vft_trainer.data.holdout import hold_out
from vft_trainer.data.parent_split import ParentSplit

FPS = 8


def stored(example, identity, size, path=None):
    media = replace(example.target.media, identity=identity, size=size, key=path or example.target.media.key)
    return replace(example, target=replace(example.target, media=media), group=media.key)


def film(frames, apart, seconds=30):
    starts = range(0, seconds * FPS - frames + 1, apart)
    return [stored(example("film", frames=frames, start=start / FPS), "sha256:film", 999) for start in starts]


def frames_of(examples):
    return {
        round(each.target.start * FPS) + frame for each in examples for frame in range(each.bucket.frames)
    }


def forked(parent, examples, count, inherited=None):
    split = ParentSplit.model_validate_json(ParentSplit.of(parent, FPS, inherited).model_dump_json())
    return split.hold_out(examples, count, FPS), split


WINDOWS = st.tuples(st.integers(4, 40), st.integers(2, 40))


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(WINDOWS, st.lists(WINDOWS, min_size=1, max_size=3), st.integers(1, 3))
def test_no_frame_that_is_measured_as_held_out_was_ever_trained_on(first, later, count):
    examples, split = hold_out(film(*first), count, FPS), None
    assert forked(examples, film(*first), count)[0] == examples
    trained = frames_of(each for each in examples if not each.held_out)
    for windows in later:
        try:
            examples, split = forked(examples, film(*windows), count, split)
        except UserError:  # Its windows miss all that was held out.
            return
        trained |= frames_of(each for each in examples if not each.held_out)
        assert not trained & frames_of(each for each in examples if each.held_out and each.measured)


def test_longer_windows_are_measured_where_they_fit_into_what_was_held_out():
    parent = hold_out(film(8, 8, seconds=10), 3, FPS)
    fork, _ = forked(parent, film(16, 16, seconds=10), 3)
    assert [each.target.start for each in fork if each.held_out] == [6, 8]
    assert [each.target.start for each in fork if each.measured] == [8]


def clips(kind, sizes, path="{}.mp4"):
    return [stored(example("-"), f"{kind}{n}", size, path.format(n)) for n, size in enumerate(sizes)]


@pytest.mark.parametrize(
    ("before", "after"), [("sha256:", "etag:"), ("etag:", "sha256:"), ("etag:", "etag:2-")]
)
@pytest.mark.parametrize(
    ("sizes", "path"),
    [([7] * 9, "{}.mp4"), ([7] * 9, "moved/{}.mp4"), (range(9), "renamed-{}.mp4")],
    ids=["alike", "alike and moved", "renamed"],
)
def test_files_are_recognised_in_another_store(before, after, sizes, path):
    parent = hold_out(clips(before, sizes), 2, FPS)
    fork, _ = forked(parent, clips(after, sizes, path), 2)
    assert [each.held_out for each in fork] == [each.held_out for each in parent]


def test_a_file_that_cannot_be_told_from_a_trained_one_is_not_held_out():
    parent = hold_out(clips("sha256:", [7] * 9), 2, FPS)
    with pytest.raises(UserError, match="has trained on all"):
        forked(parent, clips("etag:", [7] * 9, "renamed-{}.mp4"), 2)
    fork, _ = forked(parent, clips("etag:", [7] * 9 + [8, 9, 10], "renamed-{}.mp4"), 2)
    assert {each.target.media.size for each in fork if each.held_out} < {8, 9, 10}
