"""The one module that talks to DeepSpeed. Its uses of internals were checked against DeepSpeed 0.20.3."""

import importlib
import importlib.util
import math
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed import utils as zero
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.op_builder import CPUAdamBuilder

from vft.spec.resolved import Compute, ResolvedSpec, Train
from vft_trainer.engine.batch import MicroBatch
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.context_parallel import share_examples
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.loss import Loss
from vft_trainer.engine.memory_estimate import BUCKET_VALUES
from vft_trainer.families.denoiser import Denoiser
from vft_trainer.families.part import Tensors
from vft_trainer.families.tasks.base import TrainingTask
from vft_trainer.models.denoiser import (
    build_empty,
    largest_block_bytes,
    load_weights,
    trained_shapes,
    wants_fp32,
)
from vft_trainer.models.weights import Weights
from vft_trainer.runtime.devices import DTYPES

# DeepSpeed calls collectives by names that torch has deprecated, which no user can do anything about.
warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")

WEIGHT = "weight"
MOMENTS = ("exp_avg", "exp_avg_sq")
PARTS = (WEIGHT, *MOMENTS)
"""What is kept of each trained parameter, always in fp32."""

_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


@dataclass(frozen=True)
class Update:
    losses: torch.Tensor
    """Of this rank's examples."""
    gradient_norm: float | None
    """Before clipping. None if it was not finite, and the update was skipped."""
    learning_rate: float


def join_gang(device: torch.device, compute: Compute) -> Gang:
    # On a CPU, DeepSpeed would compile a shared-memory op for 90 s that training never uses. Setting the
    # table also spares the compiler runs with which it would be filled.
    deepspeed.ops.__compatible_ops__ = {}
    if device.type == "cpu":  # DeepSpeed asks for native fp16, though torch emulates it well enough.
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
    # Longer than the supervisor's time-outs, because the supervisor explains a hang better.
    timeout = timedelta(seconds=2 * max(compute.stall_timeout_seconds, compute.startup_timeout_seconds))
    backend = "nccl" if device.type == "cuda" else "gloo"
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, timeout=timeout)
    groups = [dist.new_group(backend="gloo", timeout=timeout) for _ in range(2)]
    rank, size = dist.get_rank(), dist.get_world_size()
    context = ContextGroup()
    if (degree := compute.degree) > 1:
        shared = [
            dist.new_group(list(range(first, first + degree)), timeout) for first in range(0, size, degree)
        ]
        context = ContextGroup(rank % degree, degree, shared[rank // degree])
    return Gang(rank, size, device, groups[0], groups[1], context)


def _config(train: Train, gang: Gang, trained: int, in_fp32: set[str]) -> dict[str, Any]:
    # DeepSpeed allocates its default buckets, of 500 million values, however small the adapter is.
    bucket = min(trained, BUCKET_VALUES)
    zero_settings: dict[str, Any] = {"stage": train.zero.stage, "reduce_bucket_size": bucket}
    zero_settings["overlap_comm"] = _overlaps(train, gang)
    if train.zero.stage == 3:
        zero_settings |= {
            "stage3_max_live_parameters": BUCKET_VALUES,
            "stage3_max_reuse_distance": BUCKET_VALUES,
        }
    host = {"device": "cpu", "pin_memory": gang.device.type == "cuda"}
    if train.zero.offload != "none":
        zero_settings["offload_optimizer"] = host
    if train.zero.offload == "all":
        zero_settings["offload_param"] = host
    config: dict[str, Any] = {
        "train_batch_size": train.global_batch_size * gang.context.size,  # It counts each rank as a replica.
        "train_micro_batch_size_per_gpu": train.micro_batch_size,
        "gradient_clipping": train.optimizer.max_grad_norm if train.zero.stage else 0,
        "fp16": {"enabled": train.precision == "fp16", "hysteresis": 1},
        "bf16": {"enabled": train.precision == "bf16"},
        "communication_data_type": "fp32",
        "zero_optimization": zero_settings,
        "zero_force_ds_cpu_optimizer": False,
    }
    config["data_types"] = {
        "keep_in_fp32_modules": [f"^{re.escape(name)}$" for name in in_fp32 if _can_mix_precisions(train)]
    }
    # Stage 0 refuses this, and stage 1 answers it with an optimizer that keeps its state elsewhere.
    if train.zero.stage >= 2:
        config["data_types"]["grad_accum_dtype"] = "fp32"
    return config


def _overlaps(train: Train, gang: Gang) -> bool:
    """Whether gradients are reduced on a stream of their own, during the backward pass."""
    return gang.device.type == "cuda" and gang.size > 1 and train.zero.stage > 0


def _can_mix_precisions(train: Train) -> bool:
    """Whether DeepSpeed can hold some parameters in fp32 and the rest in 16 bits."""
    return train.zero.stage == 3 and train.zero.offload != "all"


def _partitioner(config: dict[str, Any], train: Train) -> Callable[[Any], None]:
    """A function with which a ZeRO-3 rank keeps only its share of a parameter that it has just read."""
    if train.zero.stage < 3:
        return lambda _: None
    host = config["zero_optimization"].get("offload_param", {})
    context = deepspeed.zero.Init(
        module=torch.nn.Module(),
        config_dict_or_path=config,
        remote_device=host.get("device"),
        pin_memory=host.get("pin_memory", False),
    )

    def place(parameter: Any) -> None:
        if not _can_mix_precisions(train):
            parameter.data = parameter.data.to(DTYPES[train.precision])
        context._convert_to_zero_parameters([parameter])

    return place


def has_cpu_adam(train: Train) -> bool:
    return train.zero.offload != "none" and is_cpu_adam_built()


def is_cpu_adam_built() -> bool:
    """Whether the trainer image's build is here.

    DeepSpeed would compile its own for minutes, on every node.
    """
    return importlib.util.find_spec("vft_cpu_adam") is not None


def cpu_adam(parameters: list[torch.nn.Parameter], **settings: Any) -> Any:
    CPUAdamBuilder._loaded_ops[CPUAdamBuilder.NAME] = importlib.import_module("vft_cpu_adam")
    return DeepSpeedCPUAdam(parameters, **settings)


def _optimizer(parameters: list[torch.nn.Parameter], train: Train, *, fused: bool) -> Any:
    adam = train.optimizer
    settings: dict[str, Any] = {
        "lr": train.learning_rate,
        "betas": (adam.beta1, adam.beta2),
        "eps": adam.epsilon,
        "weight_decay": adam.weight_decay,
    }
    if has_cpu_adam(train):
        return cpu_adam(parameters, **settings)
    return torch.optim.AdamW(parameters, **settings, fused=fused)


class Engine:
    """Trains the denoiser, and shows its state as whole tensors by name, however ZeRO has divided it."""

    def __init__(
        self,
        denoiser: Denoiser,
        task: TrainingTask,
        spec: ResolvedSpec,
        weights: Weights,
        gang: Gang,
        *,
        fused: bool,
    ) -> None:
        self._train = train = spec.train
        self._gang = gang
        self._stage = train.zero.stage
        self.module = module = build_empty(denoiser, train)
        share_examples(denoiser, module, gang.context)
        self.shapes = trained_shapes(module)
        self._loss = Loss(denoiser, task, spec, module, gang.device, gang.context)
        self.in_fp32 = {name for name, _ in module.named_parameters() if wants_fp32(module, name)}
        self.trained = sum(shape.numel() for shape in self.shapes.values())
        self.overlaps = _overlaps(train, gang)
        self.largest_block_bytes = largest_block_bytes(denoiser, module)
        config = _config(train, gang, self.trained, self.in_fp32)
        load_weights(module, weights, train.seed, gang.device, _partitioner(config, train))
        self._parameters = {name: module.get_parameter(name) for name in self.shapes}
        self._adam = _optimizer(list(self._parameters.values()), train, fused=fused)
        # Before stage 3 DeepSpeed rounds these too, but it has no further use for frozen ones.
        frozen = map(module.get_parameter, self.in_fp32 - self.shapes.keys() if self._stage < 3 else ())
        exact = [(parameter, parameter.data) for parameter in frozen]
        self._engine, *_ = deepspeed.initialize(model=module, optimizer=self._adam, config=config)
        for parameter, data in exact:
            parameter.data = data
        self._start_adam()
        self._norm = math.nan
        if scaler := self._scaler():
            scaler.raise_error_at_min_scale = False  # The loop counts skipped updates, and explains them.
        if self._stage == 0:
            self._adam.register_step_pre_hook(self._clip_or_skip)
        if self._stage == 0 and train.precision != "fp32":
            # It would wait for the GPU once for each gradient. The norm that follows shows an overflow too.
            self._engine.optimizer.overflow_checker.check = lambda: False

    def train(self, micro_batches: list[MicroBatch], learning_rate: float) -> Update:
        for group in self._adam.param_groups:
            group["lr"] = learning_rate
        losses = []
        for batch in micro_batches:
            torch.manual_seed(batch.seed)
            loss = self._loss(self._engine, batch)
            # Without ZeRO, DeepSpeed divides fp16 gradients by the loss scale but never multiplies by it.
            scale = scaler.cur_scale if self._stage == 0 and (scaler := self._scaler()) else 1
            self._engine.backward(loss.mean() * scale)
            self._engine.step()  # Updates only after the last micro-batch.
            losses.append(loss.detach())
        norm = math.nan
        if self._engine.was_step_applied():
            norm = float(self._engine.get_global_grad_norm()) if self._stage else self._norm
        return Update(torch.cat(losses), norm if math.isfinite(norm) else None, learning_rate)

    @torch.no_grad()
    def evaluate(self, batch: MicroBatch) -> torch.Tensor:
        """The batch's mean loss. All ranks must call this equally often."""
        self._engine.eval()
        loss = self._loss(self._engine, batch).mean()
        self._engine.train()
        return loss

    @property
    def updates(self) -> int:
        """Adam's own count of its steps, which leaves out skipped ones."""
        return int(self._adam.state[self._masters()[0]]["step"])

    @property
    def loss_scaler(self) -> dict[str, float] | None:
        scaler = self._scaler()
        return {field: getattr(scaler, field) for field in _SCALER_FIELDS} if scaler else None

    def state(self, parts: tuple[str, ...] = PARTS) -> Iterator[tuple[str, str, torch.Tensor]]:
        """Name, part and tensor, one at a time. All ranks must read it to the end."""
        for index, (name, parameter) in enumerate(self._parameters.items()):
            for part in parts:
                if self._stage == 0:
                    tensor = self._unpartitioned(index, part)
                elif part == WEIGHT:
                    tensor = zero.safe_get_full_fp32_param(parameter)
                else:
                    tensor = zero.safe_get_full_optimizer_state(parameter, part)
                yield name, part, tensor.detach()

    @torch.no_grad()
    def restore(
        self, read: Callable[[str, str], torch.Tensor], *, updates: int, loss_scaler: dict[str, float] | None
    ) -> None:
        """Sets the state. All ranks call `read(name, part)` in the same order."""
        for master in self._masters():
            self._adam.state[master]["step"] += updates
        if loss_scaler and (scaler := self._scaler()):
            for field in _SCALER_FIELDS:
                setattr(scaler, field, loss_scaler[field])
        for index, (name, parameter) in enumerate(self._parameters.items()):
            self._put_weight(index, parameter, read(name, WEIGHT))
            for part in MOMENTS:
                self._put(index, parameter, part, read(name, part))

    @torch.no_grad()
    def start_from(self, weights: Tensors) -> None:
        """Sets some weights. All ranks must give the same."""
        for index, (name, parameter) in enumerate(self._parameters.items()):
            if name in weights:
                self._put_weight(index, parameter, weights[name].to(self._gang.device))

    def _put_weight(self, index: int, parameter: Any, value: torch.Tensor) -> None:
        self._put(index, parameter, WEIGHT, value)
        # The copy that computes is refreshed from its master only by a step.
        with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
            parameter.copy_(value)

    def _start_adam(self) -> None:
        """Makes Adam's state now.

        Its first update would be too late to restore it, or to save it if skipped.
        """
        for master in self._masters():
            place = master.device if self._adam.defaults.get("fused") else "cpu"
            step = 0 if isinstance(self._adam, DeepSpeedCPUAdam) else torch.zeros((), device=place)
            self._adam.state[master] = {"step": step} | {part: torch.zeros_like(master) for part in MOMENTS}
        if self._stage in {1, 2}:
            self._engine.optimizer._lazy_init_hp_params_optimizer_state()

    def _clip_or_skip(self, *_: object) -> None:
        """Clips the gradient at stage 0, where DeepSpeed has no true norm and applies a non-finite update."""
        self._norm = float(
            torch.nn.utils.clip_grad_norm_(self._masters(), self._train.optimizer.max_grad_norm)
        )
        if not math.isfinite(self._norm):
            self._adam.zero_grad()

    def _scaler(self) -> Any:
        if self._train.precision != "fp16":
            return None
        return getattr(self._engine.optimizer, "loss_scaler" if self._stage else "loss_scale_config")

    def _masters(self) -> list[torch.Tensor]:
        """The fp32 tensors that Adam steps."""
        if self._stage == 3:
            return list(self._engine.optimizer.fp32_partitioned_groups_flat)
        return list(self._adam.param_groups[0]["params"])

    def _unpartitioned(self, index: int, part: str) -> torch.Tensor:
        master = self._masters()[index]
        return master if part == WEIGHT else self._adam.state[master][part]

    def _put(self, index: int, parameter: Any, part: str, value: torch.Tensor) -> None:
        if self._stage == 0:
            self._unpartitioned(index, part).copy_(value)
            return
        put_weight = zero.safe_set_full_fp32_param
        put_moment = zero.safe_set_full_optimizer_state
        if self._stage == 3:  # The setters above fail on a tensor that the ranks do not divide evenly.
            put_weight = zero.safe_set_local_fp32_param
            put_moment = zero.safe_set_local_optimizer_state
            share = parameter.ds_tensor.ds_numel
            padded = torch.nn.functional.pad(value.flatten(), (0, share * self._gang.size - value.numel()))
            value = padded.split(share)[self._gang.rank]
        if part == WEIGHT:
            put_weight(parameter, value)
        else:
            put_moment(parameter, value, part)
