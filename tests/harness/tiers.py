"""Divides a test's cases between `make test` and `make test-release`."""

import itertools

import pytest


def quick_only(cases, quick, promised=()):
    """All the cases, of which `make test` runs those in `quick`, and CI also those in `promised`."""
    cases = list(cases)
    assert all(case in cases for case in [*quick, *promised])

    def marks(case):
        if case in quick:
            return []
        return [pytest.mark.release, pytest.mark.promise] if case in promised else [pytest.mark.release]

    return [pytest.param(*case if isinstance(case, tuple) else [case], marks=marks(case)) for case in cases]


def matrix(*axes):
    """Every combination. `make test` runs three: the first, the middle and the last value of each axis."""
    spread = [
        tuple(axis[at] for axis, at in zip(axes, places, strict=True))
        for places in zip(*((0, len(axis) // 2, len(axis) - 1) for axis in axes), strict=True)
    ]
    return quick_only(itertools.product(*axes), spread)
