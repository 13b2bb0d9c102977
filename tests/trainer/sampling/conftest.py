import functools

import pytest

from tests.harness.samplers import ToyModel


@pytest.fixture(scope="session")
def toy(toy_folder):
    return functools.cache(lambda name: ToyModel(name, toy_folder(name)))
