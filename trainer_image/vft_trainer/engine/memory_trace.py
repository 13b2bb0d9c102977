"""One forward pass of the real denoiser on the meta device, which counts operations and saved tensors."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from vft.spec import Bucket
from vft.spec.resolved import ResolvedSpec
from vft_trainer.engine.batch import blank_batch
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.context_parallel import share_examples
from vft_trainer.engine.loss import Loss
from vft_trainer.families import Family
from vft_trainer.models.denoiser import build_empty, largest_block_bytes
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
    """The counts for one block's forward pass. Sizes are in bytes."""

    saved: int = 0
    """What it saves for the backward pass if nothing is recomputed."""
    inputs: int = 0
    """The arguments that no other block is given."""
    operations: int = 0
    kept_attention_outputs: int = 0
    kept_attention_operations: int = 0


@dataclass(frozen=True)
class MemoryTrace:
    """The counts for one micro-batch. Sizes are in bytes."""

    parameters: int
    trained: int
    weights: int
    largest_block_weights: int
    attention_operations: int
    other_operations: int
    saved_outside_blocks: int
    blocks: tuple[BlockTrace, ...]
    """Those of one denoiser. With two experts, each counts the operations of both."""
    shared_block_inputs: int
    """The arguments that several blocks are given, such as the caption."""
    attention_calls: frozenset[AttentionCall]
    exchanged: int
    """With the ranks that share the example, itself included."""

    @property
    def saved_in_blocks(self) -> int:
        return sum(block.saved for block in self.blocks)

    @property
    def saved_in_largest_block(self) -> int:
        return max(block.saved for block in self.blocks)

    @property
    def block_inputs(self) -> int:
        return self.shared_block_inputs + sum(block.inputs for block in self.blocks)

    @property
    def forward_operations(self) -> int:
        return self.attention_operations + self.other_operations

    @property
    def training_operations(self) -> int:
        """Both passes' operations. The backward takes twice the forward's, less frozen weights' gradients."""
        return 3 * self.attention_operations + round(
            (2 + self.trained / self.parameters) * self.other_operations
        )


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


class _Counter(TorchFunctionMode):
    """Counts a pass. `copies` multiplies its operations: experts take the same pass one after the other."""

    def __init__(self, module: Any, blocks: list[Any], copies: int) -> None:
        super().__init__()
        self.blocks = {block: BlockTrace() for block in blocks}
        self.outside = BlockTrace()
        self.attention_operations = self.shared_inputs = 0
        self.attention_calls: set[AttentionCall] = set()
        self._copies = copies
        self._current = self.outside
        self._products = FlopCounterMode(display=False)
        # Storages are held, so that no other can take the identity of one that has been counted.
        self._saved = {each.untyped_storage() for each in module.parameters()}
        self._given_to: dict[torch.UntypedStorage, set[Any]] = collections.defaultdict(set)
        for block in blocks:
            block.register_forward_pre_hook(self._enter, with_kwargs=True)
            block.register_forward_hook(self._leave)

    @property
    def other_operations(self) -> int:
        return self._copies * self._products.get_total_flops()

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
        operations = self._copies * 4 * query.numel() * key.shape[-2]
        self.attention_operations += operations
        if is_worth_keeping(query=query, key=key):
            self._current.kept_attention_outputs += query.nbytes
            self._current.kept_attention_operations += operations
        return _Attention.apply(query, key, value)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        saving = torch.autograd.graph.saved_tensors_hooks(self._save, lambda _: torch.empty(0))
        with torch.enable_grad(), self._products, saving, self:
            yield
        for storage, (block, *others) in self._given_to.items():
            if others:
                self.shared_inputs += storage.nbytes()
            else:
                self.blocks[block].inputs += storage.nbytes()

    def _save(self, tensor: torch.Tensor) -> None:
        if (storage := tensor.untyped_storage()) not in self._saved:
            self._saved.add(storage)
            self._current.saved += storage.nbytes()

    def _enter(self, block: Any, *arguments: Any) -> None:
        self._current = self.blocks[block]
        self._operations_before = self.attention_operations + self.other_operations
        for tensor in filter(torch.is_tensor, tree_leaves(arguments)):
            self._given_to[tensor.untyped_storage()].add(block)

    def _leave(self, *_: Any) -> None:
        self._current.operations = self.attention_operations + self.other_operations - self._operations_before
        self._current = self.outside


def trace_memory(
    family: Family, spec: ResolvedSpec, bucket: Bucket, size: int = 1, *, degree: int = 1
) -> MemoryTrace:
    """Traces the first of `degree` ranks that share each example, which has the largest share."""
    module = build_empty(family, spec.train).to(_META)
    context = _CountingGroup(size=degree)
    share_examples(family.denoiser, module, context)
    parameters = list(module.parameters())
    experts = len(family.config.trained_folders)
    counter = _Counter(module, family.denoiser.blocks(module), experts)
    with counter.counting():
        Loss(family.denoiser, family.task, spec, module, _META, context)(
            module, blank_batch(family, spec, bucket, size, _META)
        )
    scales = sum(each.scale.numel() for each in module.modules() if isinstance(each, QuantizedLayer))
    return MemoryTrace(
        parameters=experts * (sum(each.numel() for each in parameters) - scales),
        trained=experts * sum(each.numel() for each in parameters if each.requires_grad),
        weights=experts * sum(each.nbytes for each in parameters),
        largest_block_weights=largest_block_bytes(family.denoiser, module),
        attention_operations=counter.attention_operations,
        other_operations=counter.other_operations,
        saved_outside_blocks=counter.outside.saved,
        blocks=tuple(counter.blocks.values()),
        shared_block_inputs=counter.shared_inputs,
        attention_calls=frozenset(counter.attention_calls),
        exchanged=experts * sum(context.sizes),
    )
