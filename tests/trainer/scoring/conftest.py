import itertools

import pytest

from tests.harness.footage import write_clip
from tests.harness.scoring import FPS, save_toy_feature_model, save_toy_prompt_model, score, store_samples


@pytest.fixture(scope="session")
def feature_model(tmp_path_factory):
    return str(save_toy_feature_model(tmp_path_factory.mktemp("features")))


@pytest.fixture(scope="session")
def prompt_model(tmp_path_factory):
    return str(save_toy_prompt_model(tmp_path_factory.mktemp("prompts")))


@pytest.fixture
def job_on(job, tmp_path, feature_model):
    """A job with the toy feature model, on clips of one shape that are given by their paths."""

    def changed(clips, *, frames=9, data=None, validation=None, **scoring):
        for name, pixels in clips.items():
            write_clip(tmp_path / f"footage/{name}.mp4", pixels, rate=FPS)
        bucket = {"frames": frames, "height": pixels.shape[1], "width": pixels.shape[2]}
        scoring = {"featureModel": feature_model, "promptModel": "none"} | scoring
        return job.but(
            data={"source": str(tmp_path / "footage"), "fps": FPS, "buckets": [bucket]} | (data or {}),
            validation={"scoring": scoring} | (validation or {}),
        )

    return changed


@pytest.fixture
def scores_of():
    """Stores samples as a new step of a sealed job, and gives their scores in order."""
    steps = itertools.count(1)

    def scored(job, samples, *, base=None):
        if base:
            store_samples(job.output, 0, base)
        store_samples(job.output, step := next(steps), samples)
        found = score(job.output.url(), step)
        assert found.problems == []
        return list(found.samples.values())

    return scored
