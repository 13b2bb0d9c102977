"""Frozen adapters are added to the base's weights as those are loaded, and survive their rounding."""

import pytest
import torch

from tests.harness.commands import in_new_process
from tests.harness.pretend_cuda.settings import Machine
from tests.harness.tiers import matrix
from vft_trainer.models.base_weights import BaseWeights
from vft_trainer.models.denoiser import load_weights
from vft_trainer.models.lora_merging import FrozenLora
from vft_trainer.models.lora_reader import Adapter, LoraContent
from vft_trainer.models.quantized import Quantization, dequantize
from vft_trainer.runtime.devices import claim_gpu

ROWS, COLUMNS = 1024, 1024
CPU = torch.device("cpu")


class OneWeight:
    def __init__(self, weight):
        self._weight = weight

    def __contains__(self, name):
        return name == "0.weight"

    def read(self, name, shape):
        return self._weight


def base_and_adapter(stored, size):
    """The adapter adds `size` times the weight's norm. A file in fp8 is widened as it is read."""
    generator = torch.Generator().manual_seed(1)
    weight = 0.02 * torch.randn(ROWS, COLUMNS, generator=generator)
    weight = (weight * 1000).to(torch.float8_e4m3fn).float() / 1000 if stored == "fp8" else weight.bfloat16()
    down, up = torch.randn(8, COLUMNS, generator=generator), torch.randn(ROWS, 8, generator=generator)
    return weight, Adapter(down, up * size * weight.float().norm() / (up @ down).norm())


def loaded(weight, held, adapter=None, device=CPU):
    """The weight with which a layer computes, if it is held in that precision."""
    with torch.device("meta"):
        dtype = torch.float16 if held == "fp16" else torch.bfloat16
        layers = torch.nn.Sequential(torch.nn.Linear(COLUMNS, ROWS, bias=False, dtype=dtype))
        layers.requires_grad_(False)
        if is_quantized := held in {"int8", "fp8"}:
            Quantization(held).apply_to([layers])
    loras = [FrozenLora(1, {"transformer": LoraContent({"0": adapter}, {})})] if adapter else []
    weights = BaseWeights({"transformer": OneWeight(weight)}, None, loras).of_module("transformer")
    load_weights(layers, weights, 0, device, lambda _: None)
    (layer,) = layers
    return (dequantize(layer.weight, layer.scale.float()) if is_quantized else layer.weight.float()).cpu()


@pytest.mark.parametrize(
    ("held", "size", "stored"), matrix(["bf16", "fp16", "int8", "fp8"], [3e-4, 1e-3, 1e-2], ["bf16", "fp8"])
)
def test_an_adapter_keeps_its_whole_effect_and_costs_little_precision(held, size, stored):
    weight, adapter = base_and_adapter(stored, size)
    change = adapter.up @ adapter.down
    without, with_it = loaded(weight, held), loaded(weight, held, adapter)
    # Against the adapter's opposite, what rounding does to the base alone cancels out.
    opposite = loaded(weight, held, Adapter(adapter.down, -adapter.up))
    kept = ((with_it - opposite) * change).sum() / (2 * change.square().sum())
    error, of_the_base = (
        ((one - exact).norm() / exact.norm()).item()
        for one, exact in ((with_it, weight + change), (without, weight.float()))
    )
    print(f"kept {kept:.1%}; error {error:.2%}, and {of_the_base:.2%} without the adapter")
    assert kept == pytest.approx(1, abs=0.04)
    if held in {"bf16", "fp16"}:
        assert error < torch.finfo(torch.bfloat16 if held == "bf16" else torch.float16).eps / 2
    else:  # A separate low-rank layer would leave the base's own error.
        assert error < (1.4 if held == stored == "fp8" else 1.1) * of_the_base


def share_that_differs_on_a_gpu(held, stored):
    weight, adapter = base_and_adapter(stored, 1e-2)
    return (
        (loaded(weight, held, adapter, claim_gpu(0)) != loaded(weight, held, adapter)).float().mean().item()
    )


@pytest.mark.release
@pytest.mark.parametrize(("held", "stored"), [("bf16", "bf16"), ("int8", "bf16"), ("fp8", "fp8")])
def test_a_gpu_loads_the_same_weights(held, stored):
    assert in_new_process(share_that_differs_on_a_gpu, held, stored, env=Machine().environment()) < 1e-3
