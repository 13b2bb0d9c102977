"""Which cases of a matrix `make test` runs."""

from tests.harness.tiers import matrix


def test_the_quick_cases_reach_both_ends_of_each_axis():
    cases = matrix(range(6), "ab")
    assert len(cases) == 12
    assert [case.values for case in cases if not case.marks] == [(0, "a"), (3, "b"), (5, "b")]
