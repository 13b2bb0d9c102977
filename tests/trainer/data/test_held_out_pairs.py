"""No clip of a pair on which the held-out loss is measured is trained on, in a run or in its fork."""

import contextlib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness.examples import example
from vft.common.errors import UserError
from vft_trainer.data.example import RejectedClip
from vft_trainer.data.holdout import hold_out
from vft_trainer.data.parent_split import ParentSplit

FPS = 8


def clip(name, start):
    plain = example(str(name), start=start)
    media = replace(plain.target.media, identity=f"sha256:{name}")
    return replace(plain, target=replace(plain.target, media=media))


def pair(preferred, rejected, start=0):
    other = clip(rejected, start)
    return replace(clip(preferred, start), rejected=RejectedClip(other.target, {}, other.group))


def clips_of(pairs):
    return {each.path for pair in pairs for each in pair.clips}


def trained(pairs):
    return [pair for pair in pairs if not pair.held_out]


def measured(pairs):
    return [pair for pair in pairs if pair.held_out and pair.measured]


def test_pairs_that_share_clips_are_held_out_together_and_all_of_a_clips_pairs_are_measured():
    ranked = [pair(f"{prompt}{a}", f"{prompt}{b}") for prompt in "xyz" for a, b in ("ab", "ac", "bc", "cd")]
    marked = hold_out(ranked, 1, FPS)
    held_out = [each for each in marked if each.held_out]
    assert len(held_out) == 4
    assert clips_of(held_out).isdisjoint(clips_of(trained(marked)))
    assert [each.path[1] for each in measured(marked)] in (["a", "a"], ["b"], ["c"])


def test_pairs_that_all_have_one_clip_leave_nothing_to_train_on():
    with pytest.raises(UserError, match="since the pairs share their clips"):
        hold_out([pair(name, "worst") for name in "abcd"], 1, FPS)


def test_the_end_of_one_long_pair_can_be_held_out_and_stays_so_in_a_fork():
    windows = [pair("a", "b", start) for start in (0, 2, 4, 6)]
    marked = hold_out(windows, 1, FPS)
    assert [each.target.start for each in marked if each.held_out] == [6]
    assert ParentSplit.of(marked, FPS, None).hold_out(windows, 1, FPS) == marked


PAIRS = st.lists(
    st.tuples(st.integers(0, 13), st.integers(0, 13)).filter(lambda names: names[0] != names[1]),
    max_size=12,
    unique=True,
).map(lambda rows: [pair(*names) for names in rows])


@settings(max_examples=60, deadline=None)
@given(PAIRS.filter(bool), PAIRS, st.integers(1, 3), st.integers(0, 4))
def test_no_measured_clip_is_trained_on_by_a_run_or_its_fork(pairs, added, count, removed):
    try:
        parent = hold_out(pairs, count, FPS)
    except UserError:
        return
    assert measured(parent)
    assert clips_of(measured(parent)).isdisjoint(clips_of(trained(parent)))
    split = ParentSplit.of(parent, FPS, None)
    assert measured(split.hold_out(pairs, count, FPS)) == measured(parent)
    with contextlib.suppress(UserError):
        fork = split.hold_out(pairs[removed:] + added, count, FPS)
        assert clips_of(measured(fork)).isdisjoint(clips_of(trained(parent) + trained(fork)))
