"""Trains one model with DeepSpeed. Its uses of internals were checked against DeepSpeed 0.20.3."""

import contextlib
import importlib
import importlib.util
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops.op_builder import CPUAdamBuilder

from vft.runs.manifests import OptimizerState
from vft.spec.resolved import Compute, Train
from vft_trainer.engine.batch import MicroBatch
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.deepspeed_config import passes_a_step
from vft_trainer.engine.deepspeed_model import LoadedModel, allow_several_passes
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.model import Model
from vft_trainer.engine.moving_average import MovingAverage
from vft_trainer.engine.optimizers.base import AdamW, Optimizer, settings_of
from vft_trainer.engine.optimizers.prodigy import Prodigy
from vft_trainer.engine.sharded_state import WEIGHT, Fragment, ShardedState
from vft_trainer.families.part import Tensors
from vft_trainer.models import text_encoder

# DeepSpeed calls collectives by names that torch has deprecated, which no user can do anything about.
warnings.filterwarnings("ignore", category=FutureWarning, module="torch.distributed")

_SCALER_FIELDS = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


@dataclass(frozen=True)
class Update:
    losses: torch.Tensor
    """The loss of each of this rank's examples."""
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


def has_cpu_adam(train: Train) -> bool:
    return train.optimizer.name == "adamw" and train.zero.offload != "none" and is_cpu_adam_built()


def is_cpu_adam_built() -> bool:
    """Whether the trainer image's build is here.

    DeepSpeed would compile its own for minutes, on every node.
    """
    return importlib.util.find_spec("vft_cpu_adam") is not None


def cpu_adam(parameters: Iterable[Any], **settings: Any) -> Any:
    CPUAdamBuilder._loaded_ops[CPUAdamBuilder.NAME] = importlib.import_module("vft_cpu_adam")
    return DeepSpeedCPUAdam(parameters, **settings)


def _optimizer(parameters: list[dict[str, Any]], train: Train, gang: Gang, *, fused: bool) -> Optimizer:
    settings = settings_of(train)
    if train.optimizer.name == "adamw8bit":
        from vft_trainer.engine.optimizers.adamw8bit import AdamW8bit  # Other runs hide its library.

        return AdamW8bit(parameters, settings)
    if train.optimizer.name == "prodigy":
        return Prodigy(
            parameters, settings, lambda sums: gang.stack(sums).sum(0) if train.zero.stage else sums
        )
    if has_cpu_adam(train):
        return AdamW(cpu_adam(parameters, **settings))
    return AdamW(torch.optim.AdamW(parameters, **settings, fused=fused))


class Engine:
    """Accumulates, clips and applies one model's gradients. It knows no loss."""

    def __init__(self, loaded: LoadedModel, gang: Gang, *, fused: bool) -> None:
        module = loaded.model.module
        self._train = train = loaded.model.plan.train
        self._gang = gang
        self._stage = train.zero.stage
        self._blocks = loaded.model.blocks
        self.shapes = loaded.shapes
        self.in_fp32 = loaded.in_fp32
        self._parameters = {name: module.get_parameter(name) for name in self.shapes}
        self._optimizer = _optimizer(self._parameter_groups(), train, gang, fused=fused)
        self._stepper = self._optimizer.stepper
        # Before stage 3 DeepSpeed rounds these too, but it has no further use for frozen ones.
        frozen = map(module.get_parameter, self.in_fp32 - self.shapes.keys() if self._stage < 3 else ())
        exact = [(parameter, parameter.data) for parameter in frozen]
        self._engine, *_ = deepspeed.initialize(model=module, optimizer=self._stepper, config=loaded.config)
        self.model = replace(loaded.model, forward=self._engine)
        self._open_passes = allow_several_passes(self._blocks if self._stage == 3 else [])
        for parameter, data in exact:
            parameter.data = data
        for master in self._masters():
            self._optimizer.start(master)
        self._average = MovingAverage(self._masters(), train.ema.decay) if train.ema else None
        self.state = ShardedState(
            self.shapes,
            self._optimizer,
            self._masters(),
            self._fragments(),
            self._average,
            gang,
            is_replicated=self._stage == 0,
        )
        self._norm = math.nan
        if scaler := self._scaler():
            scaler.raise_error_at_min_scale = False  # The loop counts skipped updates, and explains them.
        if self._stage == 0:
            self._stepper.register_step_pre_hook(self._clip_or_skip)
        if self._stage == 0 and train.precision != "fp32":
            # It would wait for the GPU once for each gradient. The norm that follows shows an overflow too.
            self._engine.optimizer.overflow_checker.check = lambda: False

    def train(
        self,
        micro_batches: Sequence[MicroBatch],
        losses_of: Callable[[MicroBatch], torch.Tensor],
        rate: float,
    ) -> Update:
        """Makes one update. `losses_of` gives each example's loss, by calling `self.model`."""
        own_rate = self._train.text_encoder.learning_rate if self._train.text_encoder else None
        factors = (1, (own_rate or self._train.learning_rate) / self._train.learning_rate)
        for group, factor in zip(self._stepper.param_groups, factors, strict=False):
            group["lr"] = rate * factor
        passes = passes_a_step(self._train, self._gang)
        weight = math.ceil(passes) / passes  # DeepSpeed divides by the whole number.
        losses = []
        for number, batch in enumerate(micro_batches, start=1):
            torch.manual_seed(batch.seed)
            # A step of several buckets may have more micro-batches than DeepSpeed expects, and smaller ones.
            self._engine.set_gradient_accumulation_boundary(number == len(micro_batches))
            self._open_passes.clear()
            loss = losses_of(batch)
            # Without ZeRO, DeepSpeed divides fp16 gradients by the loss scale but never multiplies by it.
            scale = scaler.cur_scale if self._stage == 0 and (scaler := self._scaler()) else 1
            self._engine.backward(loss.sum() / self._train.micro_batch_size * scale * weight)
            assert not self._open_passes.total(), "a pass with gradients did not count towards the loss"
            self._engine.step()  # Updates only after the last micro-batch.
            losses.append(loss.detach()[: 0 if batch.is_padding else None])
        norm = math.nan
        if self._engine.was_step_applied():
            norm = float(self._engine.get_global_grad_norm()) if self._stage else self._norm
        effective_rate = self._optimizer.end_step(rate)
        if self._average and math.isfinite(norm):
            self._average.update()
        return Update(torch.cat(losses), norm if math.isfinite(norm) else None, effective_rate)

    def swap_with_average(self) -> None:
        """Has the module compute with any moving average, or with its weights again. All ranks call this."""
        if not self._average:
            return
        self._average.swap_with_masters()
        if self._stage == 3:  # What is still gathered from the last pass would keep its old values.
            self._engine.optimizer.empty_partition_cache()
        for name in self._parameters:
            self._set_computing_copy(name, self.state.whole_weight(name))

    @contextlib.contextmanager
    def trial(self) -> Iterator[Model]:
        """The model, for passes that are no step. Under ZeRO-3 all ranks must make the same."""
        module = self.model.module
        if self._stage < 3:  # This goes past the hooks with which DeepSpeed would take the pass for a step.
            yield replace(self.model, forward=module.forward)
            return
        reducers = {block: block._backward_hooks for block in self._blocks}
        try:
            for block in self._blocks:  # These hooks would send the pass's gradients to the optimizer.
                block._backward_hooks = {}
            yield replace(self.model, forward=None)
        finally:
            for block, hooks in reducers.items():
                block._backward_hooks = hooks
            self._engine.optimizer.empty_partition_cache()
            coordinator = self._engine.optimizer.parameter_offload.get_param_coordinator()
            if not coordinator.is_invalid_trace():  # The order of its fetches, by which it prefetches.
                coordinator._invalidate_trace()

    def optimizer_state(self) -> OptimizerState:
        scaler = self._scaler()
        return OptimizerState(
            updates=int(self._stepper.state[self._masters()[0]]["step"]),  # It leaves out skipped steps.
            optimizer_scalars=self._optimizer.scalars(),
            loss_scaler={field: getattr(scaler, field) for field in _SCALER_FIELDS} if scaler else None,
            ema_updates=self._average.updates if self._average else None,
        )

    def restore(self, read: Callable[[str, str], torch.Tensor], state: OptimizerState) -> None:
        """Sets the state. All ranks call `read(name, part)` in the same order."""
        for master in self._masters():
            self._stepper.state[master]["step"] += state.updates
        self._optimizer.restore_scalars(state.optimizer_scalars)
        if state.loss_scaler and (scaler := self._scaler()):
            for field in _SCALER_FIELDS:
                setattr(scaler, field, state.loss_scaler[field])
        for name in self._parameters:
            self._set_weight(name, read(name, WEIGHT))
        self.state.restore_optimizer(read)
        self.state.restore_average(read, state.ema_updates)

    def start_from(self, weights: Tensors) -> None:
        """Sets some weights. All ranks must give the same."""
        for name in (name for name in self._parameters if name in weights):
            self._set_weight(name, weights[name].to(self._gang.device))

    def _set_weight(self, name: str, value: torch.Tensor) -> None:
        self.state.set_weight(name, value)
        self._set_computing_copy(name, value)

    @torch.no_grad()
    def _set_computing_copy(self, name: str, value: torch.Tensor) -> None:
        """DeepSpeed refreshes it from its master only in a step."""
        with deepspeed.zero.GatheredParameters([self._parameters[name]], modifier_rank=0):
            self._parameters[name].copy_(value)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        """The denoiser's, and then any text encoder's, which is also their order in the module."""
        groups = itertools.groupby(self._parameters, lambda name: name.startswith(text_encoder.PREFIX))
        return [{"params": [self._parameters[name] for name in names]} for _, names in groups]

    def _clip_or_skip(self, *_: object) -> None:
        """Clips the gradient at stage 0, where DeepSpeed has no true norm and applies a non-finite update."""
        self._norm = float(
            torch.nn.utils.clip_grad_norm_(self._masters(), self._train.optimizer.max_grad_norm)
        )
        if not math.isfinite(self._norm):
            self._stepper.zero_grad()

    def _scaler(self) -> Any:
        if self._train.precision != "fp16":
            return None
        return getattr(self._engine.optimizer, "loss_scaler" if self._stage else "loss_scale_config")

    def _masters(self) -> list[torch.Tensor]:
        """The fp32 tensors that the optimizer steps."""
        if self._stage == 3:
            return list(self._engine.optimizer.fp32_partitioned_groups_flat)
        return [master for group in self._stepper.param_groups for master in group["params"]]

    def _fragments(self) -> dict[str, Fragment]:
        return {
            name: fragment
            for index, (name, parameter) in enumerate(self._parameters.items())
            if (fragment := self._fragment(index, parameter))
        }

    def _fragment(self, index: int, parameter: Any) -> Fragment | None:
        if self._stage == 0:
            return Fragment(0, parameter.numel(), index, 0)
        if self._stage < 3:
            if not (mapping := parameter._hp_mapping):
                return None
            address = mapping.lp_fragment_address
            return Fragment(
                address.start, address.numel, mapping.param_group_index, mapping.hp_fragment_address.start
            )
        zero = self._engine.optimizer
        master, offset, share = zero.grad_position[zero.get_param_id(parameter)]
        start = share * self._gang.rank
        length = min(share, parameter.ds_numel - start)  # The last shares are padded.
        return Fragment(start, length, master, offset) if length > 0 else None
