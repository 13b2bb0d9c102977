"""Frozen weights in one byte each."""

import copy
import itertools

import diffusers
import pytest
import torch

from tests.harness.reference import CPU, as_the_card_says, parts_of, plain_pytorch
from tests.harness.specs import RARER_ZERO_LAYOUTS, ZERO_LAYOUTS
from tests.harness.tiers import matrix
from tests.harness.toys import ONE_OF_EACH
from vft.runs import history, paths
from vft_trainer.models.denoiser import build_empty, load_weights
from vft_trainer.models.quantized import Quantization, dequantize
from vft_trainer.models.weights import Weights

REVEALING = {"steps": 2, "optimizer": {"epsilon": 1e-2}}
LAYERS = {
    "linear": (lambda: torch.nn.Linear(128, 48), (2, 7, 128)),
    "odd linear": (lambda: torch.nn.Linear(30, 5, bias=False), (7, 30)),
    "2d": (lambda: torch.nn.Conv2d(8, 6, 3, stride=2, padding=1), (2, 8, 9, 6)),
    "3d": (lambda: torch.nn.Conv3d(4, 4, (3, 1, 1), padding=(1, 0, 0)), (1, 4, 5, 3, 3)),
}


def error(ours, theirs):
    return float(torch.dist(ours.float(), theirs.float()) / theirs.float().norm())


def both_passes(layer, x):
    x = x.clone().requires_grad_()
    y = layer(x)
    return y.detach(), *torch.autograd.grad(y, x, y.detach().cos())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("precision", "most"), [("int8", 0.015), ("fp8", 0.03)])
def test_weights_with_heavy_tails_small_rows_and_zeros_come_back_closely(precision, most, dtype):
    torch.manual_seed(0)
    weight = torch.distributions.StudentT(3).sample((64, 512)) * torch.logspace(-3, 0, 64)[:, None]
    weight[3] = 0
    codes, scale = Quantization(precision).quantize(weight, dtype)
    found = dequantize(codes, scale)
    assert (codes.nbytes, found.dtype, found[3].any()) == (weight.numel(), dtype, False)
    assert error(found, weight) < most
    assert error(found[0], weight[0]) < 1.5 * most


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_is_the_plain_one_with_rounded_weights_and_keeps_only_its_codes(kind, precision):
    build, shape = LAYERS[kind]
    plain, x, saved = build().requires_grad_(False), torch.randn(shape), []
    quantized = Quantization(precision).layer_like(plain)
    plain.weight.copy_(dequantize(quantized.weight, quantized.scale))
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        found = both_passes(quantized, x)
    torch.testing.assert_close(found, both_passes(plain, x))
    assert list(map(id, saved)) == [id(quantized.weight), id(quantized.scale)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_fp8_products_are_close_and_each_tokens_own(dtype):
    torch.manual_seed(0)
    plain = torch.nn.Linear(128, 48).to(dtype).requires_grad_(False)
    x = (torch.randn(6, 128) * torch.tensor([0, 1e-3, 1, 1, 30, 300])[:, None]).to(dtype)
    layer = Quantization("fp8", fp8_matmul=True).layer_like(copy.deepcopy(plain))
    output, gradient = both_passes(layer, x)
    assert 0.01 < error(output, plain(x)) < 0.06
    assert 0.01 < error(gradient, output.cos() @ plain.weight) < 0.06
    torch.testing.assert_close(layer(x[1:3]), output[1:3])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "precision"),
    list(itertools.product(ONE_OF_EACH, ["fp8", "int8"])),
)
@pytest.mark.release
def test_each_family_loads_its_blocks_in_one_byte_and_trains_nearly_alike(job_for, name, precision):
    plain = job_for(name).but(train=REVEALING | {"lora": {"targets": ["*"]}}).run()
    job = plain.elsewhere("quantized").but(train={"basePrecision": precision, "zero": {"stage": 3}}).run()
    for figure in ("loss", "gradientNorm"):
        assert job.json(paths.RESULT)[figure] == pytest.approx(plain.json(paths.RESULT)[figure], rel=0.05)

    run, placed = parts_of(job), []
    module = build_empty(run.family, run.spec.train)
    load_weights(
        module, Weights(run.pod.model.folder(run.family.config.denoiser_folder)), 0, CPU, placed.append
    )
    in_blocks = {each for block in run.family.denoiser.blocks(module) for each in block.parameters()}
    frozen = [each for each in placed if each in in_blocks and not each.requires_grad]
    assert sum(each.numel() for each in frozen if each.itemsize == 1) > 0.9 * sum(
        each.numel() for each in frozen
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("zero", "base"),
    matrix(
        ZERO_LAYOUTS + RARER_ZERO_LAYOUTS,
        [{"basePrecision": "fp8"}, {"basePrecision": "int8", "recompute": "all"}],
    ),
    ids=str,
)
def test_every_layout_trains_what_plain_pytorch_does(job, zero, base):
    job = job.but(train=REVEALING | base | {"zero": zero}, compute={"nodes": 2}).run()
    expected = {
        f"transformer.{name}".replace(".default", ""): each
        for name, each in plain_pytorch(job).denoiser.named_parameters()
        if each.requires_grad
    }
    torch.testing.assert_close(job.weights(), expected, atol=1e-6, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("zero", ZERO_LAYOUTS, ids=str)
@pytest.mark.release
def test_16_bits_around_fp8_products_on_ranks_that_share_an_example(job, zero):
    plain = job.but(
        train=REVEALING | {"precision": "bf16", "zero": zero}, compute={"nodes": 2, "contextParallel": 2}
    )
    stored = plain.elsewhere("stored").but(train={"basePrecision": "fp8"})
    multiplied = stored.elsewhere("multiplied").but(train={"fp8Matmul": True})
    norms = [each.run().json(paths.RESULT)["gradientNorm"] for each in (plain, stored, multiplied)]
    assert (len(set(norms)), norms[1:]) == (3, pytest.approx([norms[0]] * 2, rel=0.1))


@pytest.mark.slow
def test_fewer_bytes_learn_as_well_and_export_for_the_unquantized_model(job):
    plain = job.but(
        train={"steps": 40, "globalBatchSize": 1, "precision": "bf16"}, validation={"holdoutClips": 1}
    )
    small = plain.elsewhere("small").but(train={"basePrecision": "fp8", "optimizer": {"name": "adamw8bit"}})
    (before, *_, after), (*_, ours) = (
        [step.held_out.loss for step in history.load_metrics(each.run().output) if step.held_out]
        for each in (plain, small)
    )
    assert ours == pytest.approx(after, rel=0.15)
    assert before - ours > 0.85 * (before - after) > 0
    loaded = as_the_card_says(small)[0].transformer.transformer_blocks[0].attn1.to_q.base_layer.weight
    base = diffusers.CogVideoXTransformer3DModel.from_pretrained(
        job.spec.model.source, subfolder="transformer"
    )
    assert torch.equal(loaded, base.transformer_blocks[0].attn1.to_q.weight.to(loaded.dtype))


def test_fp8_products_are_refused_for_a_gpu_that_has_none(job):
    job = job.but(
        train={"basePrecision": "fp8", "fp8Matmul": True}, compute={"gpusPerNode": 1, "gpuType": "RTX-3090"}
    )
    assert "compute.gpuType RTX-3090 cannot multiply in fp8" in job.refusal()
