"""8-bit AdamW and Prodigy on shards, against their makers' own on whole tensors."""

import functools
import inspect
import re

import bitsandbytes
import kernels
import prodigyopt
import pytest
import torch

from tests.harness.reference import plain_pytorch
from tests.harness.specs import RARER_ZERO_LAYOUTS, ZERO_LAYOUTS
from tests.harness.tiers import matrix, quick_only
from vft.runs import history, paths
from vft_trainer.checkpoints.retention import manifest_key
from vft_trainer.engine.optimizers import base
from vft_trainer.engine.optimizers.adamw8bit import AdamW8bit

LAYOUTS = ZERO_LAYOUTS + RARER_ZERO_LAYOUTS
# The makers' own has the next step's distance beside epsilon, and their paper this step's.
PRODIGY = {"optimizer": {"name": "prodigy", "epsilon": 1e-12}, "learningRate": None, "steps": 12}
EIGHT_BITS = {"optimizer": {"name": "adamw8bit"}}


def distance(ours, theirs):
    """Between two adapters, as a share of how far the second has come from zero."""
    ours, theirs = (
        torch.cat([each[n].flatten() for n in sorted(each) if "lora_B" in n]) for each in (ours, theirs)
    )
    return float(torch.dist(ours, theirs) / theirs.norm())


def weights_of(reference):
    return {name: each.detach() for name, each in reference.denoiser.named_parameters()}


@pytest.mark.slow
@pytest.mark.parametrize("zero", quick_only(LAYOUTS, [LAYOUTS[2]]), ids=str)
def test_prodigy_on_two_ranks_is_its_makers_on_one(job, zero):
    job = job.but(train=PRODIGY | {"zero": zero}, compute={"nodes": 2}).run()
    stock = functools.partial(prodigyopt.Prodigy, use_bias_correction=True, safeguard_warmup=True)
    reference = plain_pytorch(job, stock)
    found = job.json(manifest_key(12))["optimizerScalars"]["distance"]
    assert found == pytest.approx(reference.optimizer.param_groups[0]["d"], rel=1e-2)
    assert distance(job.weights(), weights_of(reference)) < 1e-2
    rates = [each.learning_rate for each in history.load_metrics(job.output)[1:]]
    assert (rates[0], rates == sorted(rates), 5e-6 < rates[-1] <= found) == (1e-6, True, True)


@pytest.mark.slow
@pytest.mark.release
def test_prodigy_changes_its_step_size_once_though_zero_3_steps_two_masters(job_for):
    """Under ZeRO-3 the parameters that stay in fp32 have a master of their own."""
    train = PRODIGY | {"mode": "full", "lora": None, "precision": "bf16"}
    job = job_for("Wan 2.1").but(train=train, compute={"nodes": 2})
    found = [
        job.elsewhere(stage).but(train={"zero": {"stage": stage}}).run().json(manifest_key(12))
        for stage in (2, 3)
    ]
    assert [each["updates"] for each in found] == [12, 12]
    assert found[1]["optimizerScalars"] == pytest.approx(found[0]["optimizerScalars"], rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("zero", quick_only(LAYOUTS, [LAYOUTS[3]]), ids=str)
def test_8_bit_moments_on_two_ranks_give_nearly_adamws_weights(job, zero):
    job = job.but(train=EIGHT_BITS | {"zero": zero}, compute={"nodes": 2}).run()
    assert 1e-4 < distance(job.weights(), weights_of(plain_pytorch(job))) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("zero", "recipe"), matrix(ZERO_LAYOUTS, [EIGHT_BITS, PRODIGY]), ids=str)
def test_a_resumed_run_is_bit_identical(job, zero, recipe):
    job = job.but(train=recipe | {"zero": zero, "precision": "bf16", "steps": 8}, compute={"nodes": 2})
    resumed = job.elsewhere("resumed")
    resumed.but(train={"steps": 5}).run()
    torch.testing.assert_close(resumed.run().weights(), job.run().weights(), atol=0, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "within"), [(EIGHT_BITS, 0.05), (PRODIGY, 0.01)], ids=["8 bits", "prodigy"]
)
@pytest.mark.release
def test_a_checkpoint_loads_on_any_layout(job, recipe, within):
    job = job.but(train=recipe | {"steps": 12, "globalBatchSize": 6})
    resumed = job.elsewhere("resumed")
    for steps, nodes, stage in [(3, 2, 3), (6, 3, 1), (9, 2, 0), (12, 3, 3)]:
        resumed.but(train={"steps": steps, "zero": {"stage": stage}}, compute={"nodes": nodes}).run()
    assert distance(resumed.weights(), job.run().weights()) < within


@pytest.mark.slow
def test_a_run_changes_between_the_adamws_but_not_to_prodigy(job):
    changed = job.elsewhere("changed")
    changed.but(train={"steps": 2}).run().but(train=EIGHT_BITS | {"steps": 4}).run()
    assert distance(changed.run().weights(), job.run().weights()) < 0.05
    assert "train.optimizer.name was adamw and is now prodigy" in changed.but(train=PRODIGY).refusal()


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "name"), [(0, "prodigy"), (2, "adamw8bit")])
def test_an_update_that_overflows_is_skipped(job, stage, name):
    train = {"precision": "fp16", "lora": {"alpha": 24000}, "steps": 12}
    train |= {"learningRate": 0.1 if name == "prodigy" else 1e-7}
    job = job.but(train=train | {"zero": {"stage": stage}, "optimizer": {"name": name}}).run()
    assert 2 < job.json(manifest_key(12))["updates"] < 11
    assert job.json(paths.RESULT)["gradientNorm"] > 0


def test_slices_of_a_large_master_step_as_the_librarys_optimizer_does(monkeypatch):
    monkeypatch.setattr(base, "_VALUES_AT_ONCE", 1024)
    settings = {"lr": 1e-3, "betas": (0.9, 0.95), "eps": 1e-8, "weight_decay": 0.1}
    ours, theirs = (torch.zeros(5000, requires_grad=True) for _ in range(2))
    optimizer = AdamW8bit([ours], settings)
    optimizer.start(ours)
    stock = bitsandbytes.optim.AdamW8bit([theirs], **settings)
    for step in range(8):
        ours.grad = theirs.grad = torch.randn(5000, generator=torch.Generator().manual_seed(step)) + 0.5
        optimizer.stepper.step()
        stock.step()
    assert torch.dist(ours, theirs) < 0.005 * theirs.norm()
    moments = [optimizer.stepper.state[ours][part] for part in optimizer.parts]
    assert sum(each.codes.nbytes + each.scales.nbytes for each in moments) < 2.04 * 5000


@pytest.mark.parametrize(
    ("rate", "field"),
    [
        ({"learningRate": 1e-4}, "train.learningRate"),
        ({"textEncoder": {"learningRate": 1e-4}}, "train.textEncoder.learningRate"),
    ],
)
def test_prodigy_with_adamws_learning_rate_is_refused(job, rate, field):
    refusal = job.but(train=PRODIGY | rate).refusal()
    assert refusal.startswith(f"{field} is 0.0001, which multiplies the step size that Prodigy finds")


def test_bitsandbytes_gets_no_code_from_the_hub(hub):
    """It asks for that as it is imported, if the CPU has AVX-512."""
    asked = []
    hub.is_busy = lambda *request: asked.append(request)
    (repository,) = re.findall(r'get_kernel\(\s*"(.+?)"', inspect.getsource(bitsandbytes.backends.cpu.ops))
    with pytest.raises(FileNotFoundError):
        kernels.get_kernel(repository, version=1, backend="cpu")
    assert not asked
