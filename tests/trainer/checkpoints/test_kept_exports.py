"""Which exports stay for their samples and for the verdict."""

import itertools

import pytest

from vft_trainer.checkpoints.kept_exports import thinned


@pytest.mark.parametrize("last", [20, 21, 45, 130, 1000])
def test_sampled_exports_stay_evenly_spread_as_the_run_grows(last):
    kept = set()
    for step in range(1, last + 1):
        kept = thinned({*kept, step}, 20, staying={7})
    gaps = [later - earlier for earlier, later in itertools.pairwise([0, *sorted(kept)])]
    assert len(kept) == 20
    assert {7, last} <= kept
    assert max(gaps) <= 2 * last / 19


def test_those_that_must_stay_may_be_too_many():
    assert thinned([1, 2, 3, 4], 2, staying={1, 2, 3}) == {1, 2, 3, 4}
