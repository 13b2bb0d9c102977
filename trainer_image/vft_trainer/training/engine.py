"""The one module that talks to DeepSpeed. Its uses of internals were checked against DeepSpeed 0.20.3."""

import importlib
import importlib.util
import logging
import math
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

from vft.spec.resolved import Compute, Train
from vft_trainer.devices import DTYPES
from vft_trainer.families import Family
from vft_trainer.training.batches import MicroBatch
from vft_trainer.training.gang import Gang

log = logging.getLogger(__name__)

# DeepSpeed calls collectives by names that torch has deprecated, which no user can do anything about.
warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")

WEIGHT = "weight"
MOMENTS = ("exp_avg", "exp_avg_sq")
PARTS = (WEIGHT, *MOMENTS)
"""What is kept of each trained parameter, always in fp32."""

_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


@dataclass(frozen=True)
class Update:
    loss: torch.Tensor
    """The mean over this rank's samples."""
    gradient_norm: float | None
    """Before clipping. None if it was not finite, and the update was skipped."""


def join_gang(device: torch.device, compute: Compute) -> Gang:
    # On a CPU, DeepSpeed would compile a shared-memory op for 90 s that training never uses. Setting the
    # table also spares the compiler runs with which it would be filled.
    deepspeed.ops.__compatible_ops__ = {}
    if device.type == "cpu":  # DeepSpeed asks for native fp16, though torch emulates it well enough.
        deepspeed.get_accelerator().is_fp16_supported = lambda: True
    # Longer than the supervisor's patience, because the supervisor explains a hang better.
    timeout = timedelta(seconds=2 * max(compute.stall_timeout_seconds, compute.startup_timeout_seconds))
    backend = "nccl" if device.type == "cuda" else "gloo"
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, timeout=timeout)
    groups = [dist.new_group(backend="gloo", timeout=timeout) for _ in range(2)]
    return Gang(dist.get_rank(), dist.get_world_size(), device, *groups)


def _config(train: Train, gang: Gang, trained: int) -> dict[str, Any]:
    # DeepSpeed allocates its default buckets, of 500 million values, however small the adapter is.
    bucket = min(trained, 200_000_000)
    partitioning: dict[str, Any] = {"stage": train.zero.stage, "reduce_bucket_size": bucket}
    host = {"device": "cpu", "pin_memory": gang.device.type == "cuda"}
    if train.zero.offload != "none":
        partitioning["offload_optimizer"] = host
    if train.zero.offload == "all":
        partitioning["offload_param"] = host
    config = {
        "train_batch_size": train.global_batch_size,
        "train_micro_batch_size_per_gpu": train.micro_batch_size,
        "gradient_clipping": train.optimizer.max_grad_norm if train.zero.stage else 0,
        "fp16": {"enabled": train.precision == "fp16", "hysteresis": 1},
        "bf16": {"enabled": train.precision == "bf16"},
        "communication_data_type": "fp32",
        "zero_optimization": partitioning,
        "zero_force_ds_cpu_optimizer": False,
    }
    # Stage 0 refuses this, and stage 1 answers it with an optimizer that keeps its state elsewhere.
    if train.zero.stage >= 2:
        config["data_types"] = {"grad_accum_dtype": "fp32"}
    return config


def _optimizer(parameters: list[torch.nn.Parameter], train: Train) -> Any:
    adam = train.optimizer
    settings: dict[str, Any] = {
        "lr": train.learning_rate,
        "betas": (adam.beta1, adam.beta2),
        "eps": adam.epsilon,
        "weight_decay": adam.weight_decay,
    }
    # The trainer image has it built. Elsewhere DeepSpeed would compile it now, for minutes, on every node.
    if train.zero.offload != "none" and importlib.util.find_spec("vft_cpu_adam"):
        log.info("Using DeepSpeed's CPU Adam")
        CPUAdamBuilder._loaded_ops[CPUAdamBuilder.NAME] = importlib.import_module("vft_cpu_adam")
        return DeepSpeedCPUAdam(parameters, **settings)
    return torch.optim.AdamW(parameters, **settings)


class Engine:
    """Trains the denoiser, and shows its state as whole tensors by name, however ZeRO has divided it."""

    def __init__(self, denoiser: Any, family: Family, train: Train, gang: Gang) -> None:
        self._denoiser, self._family, self._train, self._gang = denoiser, family, train, gang
        self._parameters = {name: p for name, p in denoiser.named_parameters() if p.requires_grad}
        self.shapes: dict[str, torch.Size] = {name: p.shape for name, p in self._parameters.items()}
        self._adam = _optimizer(list(self._parameters.values()), train)
        config = _config(train, gang, sum(shape.numel() for shape in self.shapes.values()))
        self._engine, *_ = deepspeed.initialize(model=denoiser, optimizer=self._adam, config=config)
        self._stage = train.zero.stage
        self._start_adam()
        self._norm = math.nan
        if scaler := self._scaler():
            scaler.raise_error_at_min_scale = False  # The loop counts skipped updates, and explains them.
        if self._stage == 0:
            self._adam.register_step_pre_hook(self._clip_or_skip)

    def train(self, step: int, micro_batches: list[MicroBatch]) -> Update:
        for group in self._adam.param_groups:
            group["lr"] = self._train.learning_rate * min(step / (self._train.warmup_steps or 1), 1)
        losses = []
        for batch in micro_batches:
            torch.manual_seed(batch.seed)
            loss = self._loss(batch)
            # Without ZeRO, DeepSpeed divides fp16 gradients by the loss scale but never multiplies by it.
            scale = scaler.cur_scale if self._stage == 0 and (scaler := self._scaler()) else 1
            self._engine.backward(loss * scale)
            self._engine.step()  # Updates only after the last micro-batch.
            losses.append(loss.detach())
        norm = math.nan
        if self._engine.was_step_applied():
            norm = float(self._engine.get_global_grad_norm()) if self._stage else self._norm
        return Update(torch.stack(losses).mean(), norm if math.isfinite(norm) else None)

    @torch.no_grad()
    def evaluate(self, batch: MicroBatch) -> torch.Tensor:
        """All ranks must call this equally often."""
        self._engine.eval()
        loss = self._loss(batch)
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
                    tensor = self._undivided(index, part)
                elif part == WEIGHT:
                    tensor = zero.safe_get_full_fp32_param(parameter)
                else:
                    tensor = zero.safe_get_full_optimizer_state(parameter, part)
                yield name, part, tensor.detach()

    @torch.no_grad()
    def restore(
        self, read: Callable[[str, str], torch.Tensor], *, updates: int, loss_scaler: dict[str, float] | None
    ) -> None:
        """All ranks call `read(name, part)` in the same order."""
        for master in self._masters():
            self._adam.state[master]["step"] += updates
        if loss_scaler and (scaler := self._scaler()):
            for field in _SCALER_FIELDS:
                setattr(scaler, field, loss_scaler[field])
        for index, (name, parameter) in enumerate(self._parameters.items()):
            values = {part: read(name, part) for part in PARTS}
            for part, value in values.items():
                self._put(index, parameter, part, value)
            # The copy that computes is refreshed from its master only by a step.
            with deepspeed.zero.GatheredParameters([parameter], modifier_rank=0):
                parameter.copy_(values[WEIGHT])

    def _loss(self, batch: MicroBatch) -> torch.Tensor:
        device, dtype = self._gang.device, DTYPES[self._train.precision]
        text = {k: v.to(device, dtype if v.is_floating_point() else v.dtype) for k, v in batch.text.items()}
        arguments = self._family.denoiser_arguments(
            self._denoiser, batch.noisy.to(device, dtype), batch.timestep.to(device), text
        )
        (prediction,) = self._engine(**arguments, return_dict=False)
        return torch.nn.functional.mse_loss(prediction.float(), batch.target.to(device))

    def _start_adam(self) -> None:
        """Adam would make its state in its first update: too late to restore it, or to save it if skipped."""
        for master in self._masters():
            step = 0 if isinstance(self._adam, DeepSpeedCPUAdam) else torch.tensor(0.0)
            self._adam.state[master] = {"step": step} | {part: torch.zeros_like(master) for part in MOMENTS}
        if self._stage in {1, 2}:
            self._engine.optimizer._lazy_init_hp_params_optimizer_state()

    def _clip_or_skip(self, *_: object) -> None:
        """Without ZeRO, DeepSpeed reports no true gradient norm, and in fp32 applies a non-finite update."""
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

    def _undivided(self, index: int, part: str) -> torch.Tensor:
        master = self._masters()[index]
        return master if part == WEIGHT else self._adam.state[master][part]

    def _put(self, index: int, parameter: Any, part: str, value: torch.Tensor) -> None:
        if self._stage == 0:
            self._undivided(index, part).copy_(value)
            return
        put_weight, put_moment = zero.safe_set_full_fp32_param, zero.safe_set_full_optimizer_state
        if self._stage == 3:  # The setters above fail on a tensor that the ranks do not divide evenly.
            put_weight, put_moment = zero.safe_set_local_fp32_param, zero.safe_set_local_optimizer_state
            share = parameter.ds_tensor.ds_numel
            padded = torch.nn.functional.pad(value.flatten(), (0, share * self._gang.size - value.numel()))
            value = padded.split(share)[self._gang.rank]
        if part == WEIGHT:
            put_weight(parameter, value)
        else:
            put_moment(parameter, value, part)
