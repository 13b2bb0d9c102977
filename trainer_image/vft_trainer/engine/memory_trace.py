"""A step's forward passes on the meta device, which count operations and saved tensors."""

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from vft.spec import Bucket
from vft.spec.resolved import ResolvedSpec
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.method import Method
from vft_trainer.engine.model import Model, ModelPlan
from vft_trainer.models.denoiser import borrow_weights, frozen_parameters, largest_block_bytes
from vft_trainer.models.quantized import QuantizedLayer

_META = torch.device("meta")


@dataclass(frozen=True)
class AttentionCall:
    """The shapes of the arguments of one attention."""

    query: tuple[int, ...]
    key: tuple[int, ...]
    mask: tuple[int, ...] | None


def is_worth_keeping(*, query: torch.Tensor, key: torch.Tensor) -> bool:
    """Whether `recompute: exceptAttention` keeps the output of this attention.

    A video's attention to its caption has as large an output as its attention to itself, and is far cheaper.
    """
    return bool(key.shape[-2] >= query.shape[-2])


@dataclass
class BlockTrace:
    """The counts for the passes with gradients through one block of any model. Sizes are in bytes."""

    saved: int = 0
    """What it saves for the backward pass if nothing is recomputed."""
    saved_by_other_passes: int = 0
    """The part of that which is not its largest pass's. Only one pass is recomputed at a time."""
    inputs: int = 0
    """The arguments that no other block is given."""
    operations: int = 0
    kept_attention_outputs: int = 0
    kept_attention_operations: int = 0


@dataclass(frozen=True)
class MemoryTrace:
    """The counts for one micro-batch. Sizes are in bytes.

    Operations are those of all phases. Activations are those of the phase that saves most.
    """

    parameters: int
    """Of all models. One that several share counts once."""
    trained: int
    weights: int
    largest_block_weights: int
    attention_operations: int
    other_operations: int
    operations_without_gradients: int
    """Those of the passes that have no backward pass, which the two counts above leave out."""
    backward_operations: int
    phases: int
    weights_used: int
    """The weights that all passes read, forward and backward. ZeRO-3 gathers them for each."""
    updated: int
    """The parameters of all phases' updates. A model that is updated twice counts twice."""
    largest_phase: int
    """The index of the phase that saves most."""
    saved_outside_blocks: int
    blocks: tuple[BlockTrace, ...]
    shared_block_inputs: int
    """The arguments that several blocks are given, such as the caption."""
    attention_calls: frozenset[AttentionCall]
    exchanged: int
    """In the passes with gradients: with the ranks that share the example, itself included."""
    exchanged_without_gradients: int

    @property
    def saved_in_blocks(self) -> int:
        return sum(block.saved for block in self.blocks)

    @property
    def saved_in_largest_block(self) -> int:
        return max(block.saved - block.saved_by_other_passes for block in self.blocks)

    @property
    def block_inputs(self) -> int:
        return self.shared_block_inputs + sum(block.inputs for block in self.blocks)

    @property
    def training_operations(self) -> int:
        forward = self.attention_operations + self.other_operations + self.operations_without_gradients
        return forward + self.backward_operations


class _Attention(torch.autograd.Function):
    """Saves what a fused kernel does. On the meta device torch would save the whole matrix of scores."""

    @staticmethod
    def forward(context: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        output = torch.empty_like(query)
        context.save_for_backward(query, key, value, output)
        return output


@dataclass(frozen=True)
class _CountingGroup(ContextGroup):
    sizes: list[int] = field(default_factory=list)

    def _exchange(self, values: torch.Tensor, sent: list[int], received: list[int]) -> torch.Tensor:
        self.sizes.append(values.nbytes)
        return super()._exchange(values, sent, received)


@dataclass(frozen=True)
class _PlainPass:
    """A pass without gradients."""

    outputs: Any
    operations: int
    weights: int
    exchanged: int


class _Counter(TorchFunctionMode):
    """Counts one phase."""

    def __init__(
        self, models: Iterable[Model], context: _CountingGroup, known: dict[Hashable, _PlainPass]
    ) -> None:
        """`known` gathers the passes without gradients of all phases, since a rollout repeats many."""
        super().__init__()
        self._models = list(models)
        self._context = context
        self._known = known
        self.plain_passes: list[_PlainPass] = []
        self.blocks = collections.defaultdict[int, BlockTrace](BlockTrace)
        self.outside = BlockTrace()
        self.attention_operations = self.other_operations = self.shared_inputs = 0
        self.weights_used = self.exchanged = 0
        self.attention_calls: set[AttentionCall] = set()
        self._current = self.outside
        self._products = FlopCounterMode(display=False)
        self._all_attention = 0
        # Storages are held, so that no other can take the identity of one that has been counted.
        self._saved = {
            weight.untyped_storage() for model in self._models for weight in model.module.parameters()
        }
        self._given_to: dict[torch.UntypedStorage, set[int]] = collections.defaultdict(set)

    @property
    def saved(self) -> int:
        return self.outside.saved + sum(block.saved for block in self.blocks.values())

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not torch.nn.functional.scaled_dot_product_attention:
            return function(*args, **kwargs or {})
        given = dict(zip(("query", "key", "value", "attn_mask"), args, strict=False)) | (kwargs or {})
        query = given["query"]
        key = given["key"]
        value = given["value"]
        mask = given.get("attn_mask")
        self.attention_calls.add(AttentionCall(query.shape, key.shape, None if mask is None else mask.shape))
        operations = 4 * query.numel() * key.shape[-2]
        self._all_attention += operations
        if is_worth_keeping(query=query, key=key) and torch.is_grad_enabled():
            self._current.kept_attention_outputs += query.nbytes
            self._current.kept_attention_operations += operations
        return _Attention.apply(query, key, value)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        saving = torch.autograd.graph.saved_tensors_hooks(self._save, lambda _: torch.empty(0))
        with self._hooks(), torch.enable_grad(), self._products, saving, self:
            yield
        for storage, (index, *others) in self._given_to.items():
            if others:
                self.shared_inputs += storage.nbytes()
            else:
                self.blocks[index].inputs += storage.nbytes()

    def _hooks(self) -> contextlib.ExitStack:
        hooks = contextlib.ExitStack()
        for model in self._models:
            for index, block in enumerate(model.blocks):
                enter = functools.partial(self._enter, index)
                hooks.enter_context(block.register_forward_pre_hook(enter, with_kwargs=True))
                hooks.enter_context(block.register_forward_hook(self._leave))
        return hooks

    def _save(self, tensor: torch.Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in self._saved:
            self._saved.add(storage)
            self._current.saved += storage.nbytes()

    def forward(self, module: Any, /, **arguments: Any) -> Any:
        """Makes one pass and counts it. One without gradients is only counted, if its like has been made."""
        shapes = (tuple(leaf.shape) if torch.is_tensor(leaf) else leaf for leaf in tree_leaves(arguments))
        key = module, repr(list(shapes))
        if not torch.is_grad_enabled() and key in self._known:
            self.plain_passes.append(self._known[key])
            return self._known[key].outputs
        attention, others = self._all_attention, self._products.get_total_flops()
        self._context.sizes.clear()
        outputs = module(**arguments)
        attention, others = self._all_attention - attention, self._products.get_total_flops() - others
        weights = sum(parameter.nbytes for parameter in module.parameters())
        if torch.is_grad_enabled():
            self.attention_operations += attention
            self.other_operations += others
            self.weights_used += 2 * weights
            self.exchanged += sum(self._context.sizes)
        else:
            self._known[key] = _PlainPass(outputs, attention + others, weights, sum(self._context.sizes))
            self.plain_passes.append(self._known[key])
        return outputs

    def _enter(self, index: int, _: Any, *arguments: Any) -> None:
        if not torch.is_grad_enabled():
            return
        self._current = self.blocks[index]
        self._saved_before = self._current.saved
        self._before_block = self._all_attention + self._products.get_total_flops()
        for tensor in filter(torch.is_tensor, tree_leaves(arguments)):
            self._given_to[tensor.untyped_storage()].add(index)

    def _leave(self, *_: Any) -> None:
        if torch.is_grad_enabled():
            self._current.operations += (
                self._all_attention + self._products.get_total_flops() - self._before_block
            )
            largest_before = self._saved_before - self._current.saved_by_other_passes
            self._current.saved_by_other_passes += min(
                self._current.saved - self._saved_before, largest_before
            )
        self._current = self.outside


def trace_memory(
    method: Method, spec: ResolvedSpec, bucket: Bucket, size: int = 1, *, degree: int = 1
) -> MemoryTrace:
    """Traces the first of `degree` ranks that share each example, which has the largest share."""
    context = _CountingGroup(size=degree)
    models = _empty_models(method.models(), spec, context)
    phases = []
    known: dict[Hashable, _PlainPass] = {}
    updated = backward_operations = 0
    for phase in method.phases(1):
        batch = blank_batch(models[phase.model].plan.family, spec, bucket, size, _META, phase.views)
        phases.append(counter := _Counter(models.values(), context, known))
        counted = {
            name: replace(model, forward=functools.partial(counter.forward, model.module))
            for name, model in models.items()
        }
        with counter.counting():
            phase.losses(counted, batch)
        parameters, trained = _count_parameters(models[phase.model].module)
        updated += trained
        # The backward pass takes twice the forward's operations, less the gradients of frozen weights.
        others = round((1 + trained / parameters) * counter.other_operations)
        backward_operations += 2 * counter.attention_operations + others
    plain = [one for counter in phases for one in counter.plain_passes]
    largest = max(phases, key=lambda counter: counter.saved)
    modules = torch.nn.ModuleList(model.module for model in models.values())
    parameters, trained = _count_parameters(modules)
    return MemoryTrace(
        parameters=parameters,
        trained=trained,
        weights=sum(parameter.nbytes for parameter in modules.parameters()),
        largest_block_weights=max(
            largest_block_bytes(model.plan.family.denoiser, model.module) for model in models.values()
        ),
        attention_operations=sum(counter.attention_operations for counter in phases),
        other_operations=sum(counter.other_operations for counter in phases),
        operations_without_gradients=sum(one.operations for one in plain),
        backward_operations=backward_operations,
        phases=len(phases),
        weights_used=sum(counter.weights_used for counter in phases) + sum(one.weights for one in plain),
        updated=updated,
        largest_phase=phases.index(largest),
        saved_outside_blocks=largest.outside.saved,
        blocks=tuple(_block(index, largest, phases) for index in range(max(largest.blocks) + 1)),
        shared_block_inputs=largest.shared_inputs,
        attention_calls=frozenset(call for counter in phases for call in counter.attention_calls),
        exchanged=sum(counter.exchanged for counter in phases),
        exchanged_without_gradients=sum(one.exchanged for one in plain),
    )


def _count_parameters(module: Any) -> tuple[int, int]:
    """How many parameters it has, without quantization's scales, and how many of them are trained."""
    scales = {layer.scale for layer in module.modules() if isinstance(layer, QuantizedLayer)}
    own = [parameter for parameter in module.parameters() if parameter not in scales]
    trained = (parameter for parameter in own if parameter.requires_grad)
    return sum(map(torch.numel, own)), sum(map(torch.numel, trained))


def _empty_models(
    plans: Mapping[str, ModelPlan], spec: ResolvedSpec, context: ContextGroup
) -> dict[str, Model]:
    """The models on the meta device, sharing their frozen weights as they do in training."""
    models = {name: plan.empty_model(spec.data, _META, context) for name, plan in plans.items()}
    lent = collections.defaultdict[object, dict[str, Any]](dict)
    for model in models.values():
        borrow_weights(model.module.to(_META), lent[model.plan.frozen_weights])
        lent[model.plan.frozen_weights] |= frozen_parameters(model.module)
    return models


def _block(index: int, largest: _Counter, phases: Sequence[_Counter]) -> BlockTrace:
    return replace(
        largest.blocks[index],
        operations=sum(counter.blocks[index].operations for counter in phases),
        kept_attention_operations=sum(counter.blocks[index].kept_attention_operations for counter in phases),
    )
