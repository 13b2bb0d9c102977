"""Held-out examples."""

from tests.harness.examples import example
from vft_trainer.data.holdout import hold_out


def test_holding_out_every_clip_is_refused(job):
    assert "leaves none of 2 to train on" in job.but(validation={"holdoutClips": 2}).refusal()


def test_a_group_is_never_on_both_sides():
    split = hold_out([example(f"{group}/{n}", group=group) for group in "abc" for n in range(4)], 1)
    (held,) = {each.group for each in split.held_out}
    assert (len(split.held_out), {each.group for each in split.training}) == (4, {*"abc"} - {held})
