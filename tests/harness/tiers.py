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
    """Every combination. `make test` runs three: the first, the middle and the last value of each axis."""
    spread = [
        tuple(axis[at] for axis, at in zip(axes, places, strict=True))
        for places in zip(*((0, len(axis) // 2, len(axis) - 1) for axis in axes), strict=True)
    ]
    return quick_only(itertools.product(*axes), spread)
