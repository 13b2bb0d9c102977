"""Each fast path gives the plain path's result."""

import pytest
import torch

from tests.harness.reference import CPU, parts_of, untrained
from vft.runs import paths
from vft_trainer.engine.batch import blank_view


@pytest.mark.slow
def test_the_choices_are_recorded_and_outlast_a_scan(job):
    chosen = job.run().but(train={"steps": 7}).prepare().json(paths.RUN)["fastPaths"]
    expected = {"attention": "flash", "optimizer": "fused AdamW", "recompute": "none", "compilation": "off"}
    assert chosen.items() >= (expected | {"vaeChannelsLast": "on", "vaeCompilation": "off"}).items()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LTX", "Wan 2.1", "LongCat-Image"])
def test_rotary_tables_are_built_once_for_each_bucket(job_for, name):
    run = parts_of(job_for(name).prepare())
    model, built, predictions = untrained(run), [], []
    rotary = model.module.get_submodule(run.family.denoiser.rotary_module)
    build = rotary.forward
    rotary.forward = lambda *args: built.append(args) or build(*args)
    wide, tall = (run.spec.data.buckets[0].but(height=h, width=w) for h, w in ((64, 128), (128, 64)))
    for bucket in (wide, tall, wide, tall):
        inputs = blank_view(run.family, run.spec, bucket, 1, CPU).inputs
        inputs.noisy.normal_(generator=torch.Generator().manual_seed(0))
        predictions.append((inputs, model.predict(inputs).target))
    assert len(built) == 2
    for inputs, prediction in predictions:
        model.rotary_tables.clear()
        assert prediction.equal(model.predict(inputs).target)
