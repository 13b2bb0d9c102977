"""Each fast path gives the plain path's result."""

import pytest
import torch

from tests.harness.reference import CPU, parts_of
from vft import paths
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.loss import Loss
from vft_trainer.models.denoiser import build_empty, load_weights
from vft_trainer.models.weights import Weights


@pytest.mark.slow
def test_the_choices_are_recorded_and_outlast_a_scan(job):
    chosen = job.run().but(train={"steps": 7}).prepare().json(paths.RUN)["fastPaths"]
    expected = {"attention": "flash", "optimizer": "fused AdamW", "recompute": "none", "compilation": "off"}
    assert chosen.items() >= (expected | {"vaeChannelsLast": "on", "vaeCompilation": "off"}).items()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LTX", "Wan 2.1", "LongCat-Image"])
def test_rotary_tables_are_built_once_for_each_bucket(job_for, name):
    run = parts_of(job_for(name).prepare())
    denoiser = build_empty(run.family, run.spec.train)
    load_weights(denoiser, Weights(run.pod.model.folder("transformer")), 0, CPU, lambda _: None)
    rotary, built = denoiser.get_submodule(run.family.denoiser.rotary_module), []
    build = rotary.forward
    rotary.forward = lambda *args: built.append(args) or build(*args)
    loss, predictions = Loss(run.family.denoiser, run.family.task, run.spec, denoiser, CPU), []
    wide, tall = (run.spec.data.buckets[0].but(height=h, width=w) for h, w in ((64, 128), (128, 64)))
    for bucket in (wide, tall, wide, tall):
        batch = blank_batch(run.family, run.spec, bucket, 1, CPU)
        batch.inputs.noisy.normal_(generator=torch.Generator().manual_seed(0))
        predictions.append((batch, loss.prediction(denoiser, batch)))
    assert len(built) == 2
    for batch, prediction in predictions:
        assert prediction.equal(
            Loss(run.family.denoiser, run.family.task, run.spec, denoiser, CPU).prediction(denoiser, batch)
        )
