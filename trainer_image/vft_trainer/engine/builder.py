"""Builds a method's engines, with the fast paths that work on this device."""

import functools
import gc
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from vft.spec import Bucket
from vft.spec.resolved import ResolvedSpec
from vft_trainer.engine.batch import blank_view
from vft_trainer.engine.deepspeed_config import overlaps
from vft_trainer.engine.deepspeed_engine import Engine, has_cpu_adam
from vft_trainer.engine.engines import Engines
from vft_trainer.engine.fast_paths.attention import (
    attention_kernels,
    attention_path,
    choose_attention,
    confirm_attention,
)
from vft_trainer.engine.fast_paths.selector import FastPath, FastPathSelector, Workload
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.memory_estimate import transient_bytes
from vft_trainer.engine.memory_probe import MemoryProbe
from vft_trainer.engine.memory_trace import MemoryTrace, trace_memory
from vft_trainer.engine.method import Method
from vft_trainer.engine.recompute import Recomputation
from vft_trainer.engine.recompute_plan import RecomputePlan, fastest_plan
from vft_trainer.models.weights import WeightSource
from vft_trainer.runtime.devices import DTYPES
from vft_trainer.runtime.hardware import headroom_bytes

_FUSED_ADAM = "fused AdamW"
_MOST_VALUES_TO_TIME_ADAM_ON = 1 << 26
_FRAMES_TO_CONFIRM_ATTENTION_ON = 9
"""Every family takes so many, and its layers have the layouts of a whole clip."""


def build_engines(
    method: Method,
    spec: ResolvedSpec,
    weights_of: Callable[[str], WeightSource],
    gang: Gang,
    selector: FastPathSelector,
) -> Engines:
    """`weights_of` gives the weights of the denoiser in a folder. Fast paths are tried on the first model."""
    train = spec.train
    device = gang.device
    dtype = DTYPES[train.precision]
    plans = method.models()
    family = next(iter(plans.values())).family
    bucket = max(spec.data.buckets, key=family.geometry.tokens)
    workload = f"{train.micro_batch_size} x {bucket} in {train.precision}"
    if (degree := gang.context.size) > 1:
        workload += f", shared by {degree} ranks"
    trace = functools.cache(lambda: trace_memory(method, spec, bucket, train.micro_batch_size, degree=degree))

    offered = gang.gather(attention_kernels(device, dtype))
    kernels = [kernel for kernel in offered[0] if all(kernel in of_rank for of_rank in offered)]
    attention = attention_path(
        kernels,
        device,
        dtype,
        head_size=family.config.denoiser["attention_head_dim"],
        calls=lambda: trace().attention_calls,
        description=workload,
        lengths_vary=family.text_encoder.is_ragged,
    )
    choose_attention(selector, attention)
    del attention  # It holds tensors of a real step's size.

    if train.optimizer.name != "adamw":
        adam = selector.note("optimizer", train.optimizer.name)
    elif has_cpu_adam(train):
        adam = selector.note("optimizer", "DeepSpeed's CPU Adam")
    elif train.zero.offload != "none":
        adam = selector.choose(optimizer_path(torch.device("cpu")))
    else:
        optimizers = sum(plan.is_trained for plan in plans.values())
        adam = selector.choose(optimizer_path(device, trained=lambda: trace().trained // optimizers))
    engines = Engines(plans, spec, weights_of, gang, fused=adam == _FUSED_ADAM)
    engine = engines.first
    selector.note("zero", f"stage {train.zero.stage}, offload {train.zero.offload}")
    selector.note("overlappedCommunication", "on" if overlaps(train, gang) else "off")
    selector.note("pinnedPrefetch", "on" if device.type == "cuda" else "off")

    if train.recompute != "auto":
        plan = RecomputePlan(train.recompute)
    elif device.type == "cpu":  # There the kernel ends a process that runs out of memory.
        plan = RecomputePlan("none")
    else:
        plan = _plan_by_trial(method, spec, trace(), engines, gang, selector.beat)
        gc.collect()  # The probe's modules refer to themselves, and hold a buffer on the GPU.
    recomputation = Recomputation([model.blocks for model in engines.models.values()], plan)
    selector.note("recompute", plan.level)
    selector.note(
        "fasterBlocks", f"{plan.faster_blocks} at {plan.faster_level}" if plan.faster_blocks else "none"
    )

    short = bucket.but(frames=min(bucket.frames, _FRAMES_TO_CONFIRM_ATTENTION_ON))
    short_pass = functools.partial(_one_pass, spec, engine, short)
    confirm_attention(selector, kernels, engine.model.module, short_pass, dtype)

    on_this_device = ["blocks", "off"] if device.type == "cuda" else []
    candidates = {"always": ["blocks"], "auto": on_this_device, "never": []}[train.compile]
    one_pass = functools.partial(_one_pass, spec, engine, bucket)
    selector.choose(
        compilation_path(
            recomputation,
            candidates,
            one_pass,
            dtype,
            f"{workload}, recompute {plan.level}",
            is_collective=degree > 1 or train.zero.stage == 3,
        )
    )
    return engines


def optimizer_path(device: torch.device, trained: Callable[[], int] | None = None) -> FastPath:
    """The choice of AdamW's implementation. `trained` counts the parameters that it is timed on."""
    is_fused = False

    def switch_to(name: str) -> None:
        nonlocal is_fused
        is_fused = name == _FUSED_ADAM

    def results(size: int = 99) -> list[torch.Tensor]:
        return [three_updates(functools.partial(torch.optim.AdamW, fused=is_fused), size, device)]

    workload = trained and Workload(
        "three updates", lambda: results(min(trained(), _MOST_VALUES_TO_TIME_ADAM_ON))
    )
    return FastPath("optimizer", [_FUSED_ADAM, "AdamW"], "AdamW", switch_to, results, torch.float32, workload)


def three_updates(
    optimizer: Callable[[list[torch.nn.Parameter]], torch.optim.Optimizer], size: int, device: torch.device
) -> torch.Tensor:
    """Where an optimizer takes a parameter."""
    parameter = torch.nn.Parameter(torch.zeros(size, device=device))
    parameter.grad = torch.arange(size, dtype=torch.float32, device=device)
    stepper = optimizer([parameter])
    for _ in range(3):
        parameter.grad.cos_()
        stepper.step()
    return parameter.detach()


def compilation_path(
    recomputation: Recomputation,
    candidates: Sequence[str],
    one_pass: Callable[[], list[torch.Tensor]],
    dtype: torch.dtype,
    description: str,
    *,
    is_collective: bool = False,
) -> FastPath:
    def switch_to(name: str) -> None:
        recomputation.compiled = name == "blocks"

    def results() -> list[torch.Tensor]:
        with recomputation.raising_failures():
            return one_pass()

    workload = Workload(description, results, is_collective)
    return FastPath("compilation", candidates, "off", switch_to, results, dtype, workload, is_whole_pass=True)


def _plan_by_trial(
    method: Method,
    spec: ResolvedSpec,
    trace: MemoryTrace,
    engines: Engines,
    gang: Gang,
    beat: Callable[[], None],
) -> RecomputePlan:
    """The fastest plan that fits every rank's GPU."""
    headroom = max(gang.gather(headroom_bytes(torch.cuda.get_device_properties(gang.device).total_memory)))
    trained = max(
        sum(shape.numel() for shape in engine.shapes.values()) for engine in engines.trained.values()
    )
    set_aside = headroom + transient_bytes(spec.train, gang.size, trained, trace.largest_block_weights)
    probe = MemoryProbe(method, method.phases(1)[trace.largest_phase], spec, gang.device)

    def room_left(plan: RecomputePlan) -> int:
        room = min(gang.gather(probe.room_left(plan)))
        beat()
        return room - set_aside

    # The ranks' shares of an example may differ, but all have the trace of the first, and so agree.
    return fastest_plan(trace, room_left, margin=headroom)


def _one_pass(spec: ResolvedSpec, engine: Engine, bucket: Bucket) -> list[torch.Tensor]:
    """The prediction and the input's gradient, which has passed through every block. It leaves no trace."""
    train, device = spec.train, engine.model.device
    view = blank_view(engine.model.plan.family, spec, bucket, train.micro_batch_size, torch.device("cpu"))
    torch.manual_seed(0)
    noisy = view.inputs.noisy.normal_().to(device).requires_grad_()
    gradient = view.target.normal_()  # Not drawn like the prediction, whose strides a compiler may change.
    view = replace(view, inputs=replace(view.inputs, noisy=noisy))
    with engine.trial() as model:
        prediction = model.predict(view.on(device, train.precision).inputs).target
        return [prediction.detach(), *torch.autograd.grad(prediction, noisy, gradient.to(prediction))]
