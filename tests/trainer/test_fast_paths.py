"""Each fast path gives the plain path's result."""

import subprocess
import sys
import textwrap
import threading
import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.harness.footage import plain, write_clip
from tests.harness.reference import CPU, parts_of
from tests.harness.toys import ONE_OF_EACH
from vft import paths
from vft.stages import Stage
from vft_trainer.data.entries import read_entry
from vft_trainer.encoding import encoders
from vft_trainer.estimate.rehearsal import blank_batch
from vft_trainer.fast.memory_probe import first_that_fits
from vft_trainer.models.local import component_folder
from vft_trainer.models.weights import Weights
from vft_trainer.training.denoiser import fill, skeleton
from vft_trainer.training.loss import Loss
from vft_trainer.training.recompute import LEVELS, Recomputation


@pytest.mark.slow
def test_the_choices_are_recorded_and_outlast_a_scan(job):
    chosen = job.run().but(train={"steps": 7}).prepare().json(paths.RUN)["fastPaths"]
    expected = {"attention": "flash", "optimizer": "fused AdamW", "recompute": "none", "compilation": "off"}
    assert chosen.items() >= (expected | {"vaeChannelsLast": "on", "vaeCompilation": "off"}).items()


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ONE_OF_EACH, "Wan 2.1 I2V"])
def test_batched_and_channels_last_entries_equal_the_plain_ones(job_for, tmp_path, monkeypatch, name):
    fast = job_for(name).prepare()
    monkeypatch.setattr(encoders, "_MOST_CAPTIONS", 1)
    monkeypatch.setattr(encoders, "_MOST_CLIPS", 1)
    monkeypatch.setattr(encoders.FastVae, "choose", lambda *_: None)
    slow = fast.elsewhere("plain").but(storage={"cache": str(tmp_path / "plain")}).prepare()
    assert fast.json(paths.RUN)["fastPaths"]["vaeChannelsLast"] == "on"
    for key in (key for sample in fast.samples() for key in (sample.latent_key, sample.text_key)):
        torch.testing.assert_close(
            *(read_entry(job.cache, key)[0] for job in (fast, slow)), atol=5e-4, rtol=0
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LTX", "Wan 2.1", "LongCat-Image"])
def test_rotary_tables_are_built_once_for_each_bucket(job_for, name):
    run = parts_of(job_for(name).prepare())
    denoiser = skeleton(run.family, run.spec.train)
    fill(denoiser, Weights(component_folder(run.pod, "transformer")), 0, CPU, lambda _: None)
    rotary, built = denoiser.get_submodule(run.family.rotary_module), []
    build = rotary.forward
    rotary.forward = lambda *args: built.append(args) or build(*args)
    loss, predictions = Loss(run.family, run.spec, denoiser, CPU), []
    wide, tall = (run.spec.data.buckets[0].but(height=h, width=w) for h, w in ((64, 128), (128, 64)))
    for bucket in (wide, tall, wide, tall):
        batch = blank_batch(run.family, run.spec, bucket, 1, CPU)
        batch.inputs.noisy.normal_(generator=torch.Generator().manual_seed(0))
        predictions.append((batch, loss.prediction(denoiser, batch)))
    assert len(built) == 2
    for batch, prediction in predictions:
        assert prediction.equal(Loss(run.family, run.spec, denoiser, CPU).prediction(denoiser, batch))


def test_a_helper_thread_leaves_the_main_threads_cores_alone():
    lines = """
        import torch
        from vft.prefetch import prefetched
        from vft_trainer.devices import keep_to_one_core
        torch.set_num_threads(3)
        torch.get_num_threads()
        print(*prefetched(lambda _: torch.get_num_threads(), [0], ahead=1, initializer=keep_to_one_core))
        print(torch.get_num_threads())
    """
    assert subprocess.check_output([sys.executable, "-c", textwrap.dedent(lines)]).split() == [b"1", b"3"]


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


@pytest.mark.slow
def test_the_encoder_does_not_wait_for_an_upload(s3_job, s3, proxy, clips):
    for shade in range(4):
        write_clip(clips / f"{shade}.mp4", plain((shade * 60, 0, 0)))
    job = s3_job.but(data={"source": s3.put_folder(clips, f"{s3.new_bucket()}/clips")}).run(
        until=Stage.ENCODE
    )
    together = threading.Barrier(6)
    proxy.rule = lambda request: (
        together.wait(30) and None if request.command == "PUT" and "/latents/" in request.path else None
    )
    job.but(storage={"endpoint": proxy.endpoint}).stage(Stage.ENCODE)
    assert not together.broken
