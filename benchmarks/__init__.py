"""Measurements of speed and memory, which are too slow or too noisy to be tests."""

import tests.harness.environment  # noqa: F401
