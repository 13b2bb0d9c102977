"""The settings with which workers start."""

import os
from unittest import mock

import pytest

from vft_trainer.supervisor.environment import with_library_defaults


@pytest.mark.parametrize(("cores", "workers"), [(1, "1"), (96, "8")])
def test_the_compilers_workers_are_bounded(cores, workers):
    assert with_library_defaults(cores)["TORCHINDUCTOR_COMPILE_THREADS"] == workers


@pytest.mark.parametrize(("users", "threads"), [({}, "2"), ({"OMP_NUM_THREADS": "8"}, "8")])
def test_ranks_inherit_the_users_thread_count_and_not_that_of_the_command(users, threads):
    environment = users
    for cores in (8, 8, 2):  # A command, one that it starts, and a rank.
        with mock.patch.dict(os.environ, environment, clear=True):
            environment = with_library_defaults(cores)
    assert (environment["OMP_NUM_THREADS"], environment["TORCHINDUCTOR_COMPILE_THREADS"]) == (threads, "2")


def test_a_thread_count_that_is_set_after_ours_stays():
    with mock.patch.dict(os.environ, clear=True):
        os.environ |= with_library_defaults(8) | {"OMP_NUM_THREADS": "1"}
        assert with_library_defaults(4)["OMP_NUM_THREADS"] == "1"
