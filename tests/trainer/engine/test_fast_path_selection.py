"""A fast path is used if it gives the plain result, and on a GPU if no other is clearly faster."""

import pytest
import torch

from tests.harness.commands import in_new_process, vft
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.reference import CPU
from vft.runs import paths
from vft_trainer.engine.fast_paths.selector import FastPath, FastPathSelector, Workload, ranking
from vft_trainer.engine.fast_paths.vae import FastVae
from vft_trainer.runtime.devices import claim_gpu


def test_a_cpu_takes_the_first_candidate_that_agrees_on_all_ranks_and_times_none(caplog):
    values = {"crashes": 0, "wrong": 1.01, "NaN": torch.nan, "fails elsewhere": 1, "right": 1.0001, "last": 1}
    switched_to = []

    def results():
        value = values.get(switched_to[-1], 1)
        return [torch.full((3,), value / value * value)]

    def choose(*candidates):
        selector = FastPathSelector(CPU, gather=lambda mine: [mine, switched_to[-1] == "fails elsewhere"])
        never = Workload("", pytest.fail)
        return selector.choose(
            FastPath("x", candidates, "plain", switched_to.append, results, torch.float32, never)
        )

    assert choose(*values) == switched_to[-1] == "right"
    assert "not using crashes, because it failed (ZeroDivisionError" in caplog.text
    assert "not using wrong, because its result is 1.0% away" in caplog.text
    assert choose("wrong") == switched_to[-1] == "plain"


@pytest.mark.parametrize(
    ("seconds", "best"),
    [((1.09, 1, 2), "a"), ((1.11, 1, 2), "b"), ((3, 2, 1), "c"), ((None, 1.05, 1), "b"), ((None,) * 3, "")],
)
def test_a_later_candidate_must_win_by_a_tenth(seconds, best):
    assert "".join(ranking("abc", dict(zip("abc", seconds, strict=True)))[:1]) == best


@pytest.mark.slow
@pytest.mark.release
def test_a_gpus_choice_is_timed_kept_and_timed_again_on_another_card(job):
    def train(steps, **machine):
        settings = {"steps": steps, "globalBatchSize": 1, "precision": "bf16", "compile": "never"}
        file = job.but(compute={"gpusPerNode": 1}, train=settings).file()
        done = vft("run", file, env=Machine(**machine).environment())
        assert done.returncode == 0, done.stderr
        stored = job.json(paths.RUN)
        return stored["fastPaths"], stored["fastPathTimings"]["attention"], done.stderr

    chosen, first, _ = train(1, slowness={"cudnn": 2, "channels-last": 2})
    assert (chosen["attention"], chosen["vaeChannelsLast"]) == ("flash", "off")
    assert (first["device"], first["workload"]) == ("Pretend H100", "1 x 9x32x32 in bf16")

    chosen, timing, _ = train(2, slowness={"flash": 9})
    assert (chosen["attention"], timing) == ("flash", first)

    chosen, timing, log = train(3, card="Pretend H200", slowness={"flash": 9}, miscalculates=["cudnn"])
    assert (chosen["attention"], timing["device"]) == ("memory-efficient", "Pretend H200")
    assert "attention: not using cuDNN, because its result is" in log


def vae_compilation(batches):
    """Of a VAE that takes about a second of the pretend clock for each batch."""
    from tests.harness.pretend_cuda.operators import activity

    vae = torch.nn.Module()
    vae.dtype, vae.encoder = torch.float32, torch.nn.Identity()

    def encode():
        activity.seconds += 1
        return [torch.ones(1)]

    selector = FastPathSelector(claim_gpu(0))
    FastVae(vae, "Res", encode, Workload("", encode)).choose(selector, "auto", batches)
    return selector.chosen["vaeCompilation"]


@pytest.mark.slow
@pytest.mark.parametrize(("batches", "choice"), [(500, "off"), (700, "blocks")])
def test_a_vae_is_compiled_only_for_work_that_repays_it(batches, choice):
    assert in_new_process(vae_compilation, batches, env=Machine().environment()) == choice
