"""Each fast path gives the plain path's result."""

import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.harness.reference import CPU, parts_of
from vft import paths
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.loss import Loss
from vft_trainer.engine.memory_probe import first_that_fits
from vft_trainer.engine.recompute import LEVELS, Recomputation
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


class SmallDevice(TorchDispatchMode):
    """Runs out of memory as a GPU does."""

    def __init__(self, room):
        super().__init__()
        self.room, self.peak, self._live = room, 0, weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self._live.update(
            each.untyped_storage()
            for each in tree_leaves(result)
            if torch.is_tensor(each) and not each.is_meta
        )
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self._live))
        if self.peak > self.room:
            self.peak = 0
            raise torch.OutOfMemoryError
        return result


@pytest.mark.slow
def test_auto_steps_down_as_memory_runs_out(job, toy_model):
    bucket = {"frames": 17, "height": 128, "width": 128}
    run = parts_of(job.but(model={"source": str(toy_model(num_layers=6))}).prepare())
    spec = run.spec.but(
        data=run.spec.data.but(buckets=[*run.spec.data.buckets, run.spec.data.buckets[0].but(**bucket)])
    )
    room, levels = 10**9, []
    for _ in LEVELS:
        with SmallDevice(room) as device:
            levels.append(first_that_fits(run.family, spec, CPU, 0, bool))
        room = device.peak - 1
    assert tuple(levels) == LEVELS
    others = iter([True, False])
    assert first_that_fits(run.family, spec, CPU, 0, lambda _: next(others)) == LEVELS[1]


@pytest.mark.parametrize(("level", "calls"), list(zip(LEVELS, (2, 2, 4, 4), strict=True)))
def test_attention_is_computed_again_only_where_the_level_says(level, calls):
    class Block(torch.nn.Module):
        def forward(self, x):
            return torch.nn.functional.scaled_dot_product_attention(x.sin(), x, x).sin()

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(function.__name__)
            return function(*args, **kwargs or {})

    blocks, seen = [Block(), Block()], []
    Recomputation(blocks, level)
    with Counter():
        torch.nn.Sequential(*blocks)(torch.ones(1, 1, 4, 8, requires_grad=True)).sum().backward()
    assert sum("attention" in name and "backward" not in name for name in seen) == calls
