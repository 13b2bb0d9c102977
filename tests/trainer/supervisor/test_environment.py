"""The settings with which workers start."""

import pytest

from vft_trainer.supervisor.environment import with_library_defaults


@pytest.mark.parametrize(("cores", "workers"), [(1, "1"), (96, "8")])
def test_the_compilers_workers_are_bounded(cores, workers):
    assert with_library_defaults(cores)["TORCHINDUCTOR_COMPILE_THREADS"] == workers
