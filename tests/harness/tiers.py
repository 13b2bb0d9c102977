"""Divides a test's cases between `make test` and `make test-release`."""

import itertools

import pytest


def quick_only(cases, quick):
    """All the cases, of which `make test` runs those in `quick`."""
    cases = list(cases)
    assert all(each in cases for each in quick)
    return [
        pytest.param(
            *case if isinstance(case, tuple) else [case], marks=[] if case in quick else pytest.mark.release
        )
        for case in cases
    ]


def matrix(*axes):
    """Every combination. `make test` runs just enough of them to have each value of each axis."""
    diagonal = [tuple(axis[n % len(axis)] for axis in axes) for n in range(max(map(len, axes)))]
    return quick_only(itertools.product(*axes), diagonal)
