"""Every candidate of every fast path beside the plain one, on parts of real models with random weights."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import diffusers
import torch
from diffusers.models.transformers.cogvideox_transformer_3d import CogVideoXBlock

from vft.spec.train import Recompute
from vft_trainer.commands.doctor_checks.check import Check, failed, passed, skipped
from vft_trainer.engine.builder import compilation_path, optimizer_path, three_updates
from vft_trainer.engine.deepspeed_engine import cpu_adam, is_cpu_adam_built
from vft_trainer.engine.fast_paths.attention import attention_kernels, attention_path
from vft_trainer.engine.fast_paths.selector import Comparison, FastPath, Workload
from vft_trainer.engine.fast_paths.vae import FastVae
from vft_trainer.engine.memory_trace import AttentionCall
from vft_trainer.engine.optimizers.adamw8bit import AdamW8bit
from vft_trainer.engine.recompute import Recomputation
from vft_trainer.engine.recompute_plan import LEVELS, RecomputePlan
from vft_trainer.families.cogvideox import CogVideoX
from vft_trainer.families.wan import Wan
from vft_trainer.models.quantized import Quantization
from vft_trainer.runtime.devices import card_of, claim_gpu, fastest_seconds

NAME = "fast paths"

_CPU = torch.device("cpu")
_HEAD_SIZE = 64
_TEXT_TOKENS = 226
_TIME_WIDTH = 512
_ADAM_VALUES = 1 << 22
_NO_FALLBACK = "runs that ask for it may fail or go wrong"
_NOT_ON_A_CPU = "runs compile only on a GPU, unless they ask for it"


@dataclass(frozen=True)
class _Sizes:
    dtype: torch.dtype
    heads: int
    tokens: int
    clip: tuple[int, int, int]


_SIZES = {
    "cuda": _Sizes(torch.bfloat16, 48, 17_550, (9, 480, 720)),  # CogVideoX 5B's.
    "cpu": _Sizes(torch.float32, 2, 512, (9, 32, 32)),
}


def checks(on_gpu: bool) -> Iterator[Check]:
    device = claim_gpu(0) if on_gpu else _CPU
    torch.manual_seed(0)
    yield from _compare(optimizer_path(device, lambda: _ADAM_VALUES), device)
    yield from _cpu_adam()
    yield from _compare_with_adamw("adamw8bit", _adamw8bit, device, torch.bfloat16)
    yield from _quantized_base(device)
    yield from _attention(device)
    yield from _blocks(device)
    with torch.inference_mode():
        yield from _vae(CogVideoX, diffusers.AutoencoderKLCogVideoX, _SIZES[device.type].dtype, device)
        yield from _vae(Wan, diffusers.AutoencoderKLWan, torch.float32, device)


def _compare(
    path: FastPath,
    device: torch.device,
    *,
    subject: str = "",
    times_plain: bool = True,
    if_it_fails: str = "runs will do without it",
) -> Iterator[Check]:
    """Checks each candidate, and leaves the first that works switched on, as a run would."""
    assert path.workload
    comparison = Comparison(path)
    working = []
    beside = ""
    if times_plain:
        path.switch_to(path.plain)
        beside = f", against {1000 * fastest_seconds(path.workload.run, device):,.1f} ms for the plain path"
    for candidate in (name for name in path.candidates if name != path.plain):
        name = f"{subject}{path.name}: {candidate}"
        if isinstance(found := comparison.problem(candidate) or comparison.seconds(candidate, device), str):
            yield failed(name, f"{found}; {if_it_fails}, so check the driver and the image")
        else:
            working.append(candidate)
            yield passed(name, f"agrees; {1000 * found:,.1f} ms{beside}")
    path.switch_to([*working, path.plain][0])


def _cpu_adam() -> Iterator[Check]:
    name = "DeepSpeed's CPU Adam"
    if not is_cpu_adam_built():
        yield skipped(f"optimizer: {name}", "only the trainer image has it; offload uses torch's AdamW here")
        return
    yield from _compare_with_adamw(name, functools.partial(cpu_adam, weight_decay=0.01), _CPU, torch.float32)


def _adamw8bit(parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
    optimizer = AdamW8bit(parameters, torch.optim.AdamW(parameters).defaults)
    optimizer.start(*parameters)
    return optimizer.stepper


def _compare_with_adamw(
    name: str, kind: Any, device: torch.device, tolerance: torch.dtype
) -> Iterator[Check]:
    def updated(optimizer: Any) -> list[torch.Tensor]:
        return [three_updates(optimizer, _ADAM_VALUES, device)]

    choices = {"AdamW": torch.optim.AdamW, name: kind}
    yield from _compare_choices("optimizer", choices, updated, tolerance, device)


def _compare_choices(
    setting: str,
    choices: dict[str, Any],
    results_of: Callable[[Any], list[torch.Tensor]],
    tolerance: torch.dtype,
    device: torch.device,
) -> Iterator[Check]:
    """Checks what a user may choose for a setting. The first of the choices is the plain one."""
    plain = next(iter(choices))
    used = [plain]

    def results() -> list[torch.Tensor]:
        return results_of(choices[used[-1]])

    path = FastPath(setting, list(choices), plain, used.append, results, tolerance, Workload("", results))
    yield from _compare(path, device, if_it_fails=_NO_FALLBACK)


def _quantized_base(device: torch.device) -> Iterator[Check]:
    sizes = _SIZES[device.type]
    width = sizes.heads * _HEAD_SIZE
    plain = torch.nn.Linear(width, 4 * width, device=device, dtype=sizes.dtype).requires_grad_(False)
    kinds = {"int8": Quantization("int8"), "fp8": Quantization("fp8")}
    if device.type != "cuda" or card_of(device).multiplies_fp8:
        kinds["fp8 with fp8Matmul"] = Quantization("fp8", fp8_matmul=True)
    layers: dict[str, Any] = {"unset": plain} | {name: kind.layer_like(plain) for name, kind in kinds.items()}
    tokens = torch.randn(sizes.tokens, width, device=device, dtype=sizes.dtype, requires_grad=True)

    def both_passes(layer: torch.nn.Module) -> list[torch.Tensor]:
        output = layer(tokens)
        return [output.detach(), *torch.autograd.grad(output, tokens, output.detach())]

    yield from _compare_choices("basePrecision", layers, both_passes, torch.bfloat16, device)


def _attention(device: torch.device) -> Iterator[Check]:
    sizes = _SIZES[device.type]
    shape = (1, sizes.heads, sizes.tokens, _HEAD_SIZE)
    kernels = attention_kernels(device, sizes.dtype)
    calls = [AttentionCall(shape, shape, None)]
    path = attention_path(
        kernels, device, sizes.dtype, head_size=_HEAD_SIZE, calls=lambda: calls, description=""
    )
    yield from _compare(path, device, times_plain=False)
    if device.type == "cuda" and "FlashAttention 3" not in kernels:
        yield skipped("attention: FlashAttention 3", "flash_attn_interface is not installed")


def _blocks(device: torch.device) -> Iterator[Check]:
    sizes = _SIZES[device.type]
    width = sizes.heads * _HEAD_SIZE
    with device:
        blocks = [
            CogVideoXBlock(width, sizes.heads, _HEAD_SIZE, _TIME_WIDTH).to(sizes.dtype) for _ in range(2)
        ]
    shapes = [(1, sizes.tokens, width), (1, _TEXT_TOKENS, width), (1, _TIME_WIDTH)]
    video, text, time = (
        torch.randn(shape, device=device, dtype=sizes.dtype, requires_grad=True) for shape in shapes
    )
    recomputation = Recomputation([blocks], RecomputePlan("none"))

    def one_pass() -> list[torch.Tensor]:
        states = video, text
        for block in blocks:
            states = block(*states, time)
        return [states[0].detach(), *torch.autograd.grad(states[0], video, video.detach())]

    def switch_to(level: str) -> None:
        recomputation.plan = RecomputePlan(cast(Recompute, level))

    path = FastPath("recompute", LEVELS, "none", switch_to, one_pass, sizes.dtype, Workload("", one_pass))
    yield from _compare(path, device, if_it_fails=_NO_FALLBACK)
    if device.type != "cuda":
        yield skipped("compilation: blocks", _NOT_ON_A_CPU)
        return
    yield from _compare(compilation_path(recomputation, ["blocks"], one_pass, sizes.dtype, ""), device)

    # As for a LoRA, the backward pass has twice attention's forward operations, and the linear layers' once.
    tokens = sizes.tokens + _TEXT_TOKENS
    operations = len(blocks) * (3 * 4 * tokens**2 * width + 2 * 24 * tokens * width**2)
    rate = operations / fastest_seconds(one_pass, device) / 1e12
    yield passed(
        "blocks", f"both passes at {rate:,.0f} TFLOP/s, with the fast paths that work", teraflops=rate
    )


def _vae(family: Any, kind: Any, dtype: torch.dtype, device: torch.device) -> Iterator[Check]:
    with device:
        vae = torch.nn.Module.to(kind(), dtype)
    pixels = torch.rand(1, 3, *_SIZES[device.type].clip, device=device, dtype=dtype)

    def encode() -> list[torch.Tensor]:
        return [vae.encode(pixels).latent_dist.mean]

    fast = FastVae(vae, family.parts.vae.compiled_modules, encode, Workload("", encode))
    for path in fast.eager_paths():
        yield from _compare(path, device, subject=f"{family.name} ")
    if device.type == "cuda":
        yield from _compare(fast.compilation_path(["blocks"]), device, subject=f"{family.name} ")
    else:
        yield skipped(f"{family.name} vaeCompilation: blocks", _NOT_ON_A_CPU)
