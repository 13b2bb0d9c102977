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
    saved_in_blocks: int
    saved_in_largest_block: int
    block_inputs: int
    attention_outputs: int
    attention_calls: frozenset[AttentionCall]
    exchanged: int
    """With the ranks that share the example, itself included."""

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


class _ActivationCounter(TorchFunctionMode):
    def __init__(self, module: Any, blocks: list[Any]) -> None:
        super().__init__()
        self.saved: collections.Counter[Any] = collections.Counter()
        self.operations = self.attention_outputs = self.block_inputs = 0
        self.attention_calls: set[AttentionCall] = set()
        self._block: Any = None
        # Storages are held, so that no other can take the identity of one that has been counted.
        self._counted = {
            id(storage): storage for storage in (p.untyped_storage() for p in module.parameters())
        }
        self._inputs: dict[int, Any] = {}
        for block in blocks:
            block.register_forward_pre_hook(self._enter, with_kwargs=True)
            block.register_forward_hook(lambda *_: setattr(self, "_block", None))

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
        self.operations += 4 * query.numel() * key.shape[-2]
        self.attention_outputs += query.nbytes
        return _Attention.apply(query, key, value)  # type: ignore[no-untyped-call]

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        with (
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(self._save, lambda _: torch.empty(0)),
            self,
        ):
            yield

    def _save(self, tensor: torch.Tensor) -> None:
        self.saved[self._block] += _new_bytes(tensor, self._counted)

    def _enter(self, block: Any, *arguments: Any) -> None:
        self._block = block
        self.block_inputs += sum(
            _new_bytes(each, self._inputs) for each in tree_leaves(arguments) if torch.is_tensor(each)
        )


def _new_bytes(tensor: torch.Tensor, seen: dict[int, Any]) -> int:
    storage = tensor.untyped_storage()
    is_new = id(storage) not in seen
    seen[id(storage)] = storage
    return storage.nbytes() * is_new


def trace_memory(
    family: Family, spec: ResolvedSpec, bucket: Bucket, size: int = 1, *, degree: int = 1
) -> MemoryTrace:
    """Traces the first of `degree` ranks that share each example, which has the largest share."""
    module = build_empty(family, spec.train).to(_META)
    context = _CountingGroup(size=degree)
    share_examples(family.denoiser, module, context)
    blocks = family.denoiser.blocks(module)
    parameters = list(module.parameters())
    counter = _ActivationCounter(module, blocks)
    with FlopCounterMode(display=False) as operations, counter.counting():
        Loss(family.denoiser, family.task, spec, module, _META, context)(
            module, blank_batch(family, spec, bucket, size, _META)
        )
    outside = counter.saved.pop(None, 0)
    scales = sum(each.scale.numel() for each in module.modules() if isinstance(each, QuantizedLayer))
    experts = len(family.config.trained_folders)  # They take their passes one after the other.
    return MemoryTrace(
        parameters=experts * (sum(each.numel() for each in parameters) - scales),
        trained=experts * sum(each.numel() for each in parameters if each.requires_grad),
        weights=experts * sum(each.nbytes for each in parameters),
        largest_block_weights=largest_block_bytes(family.denoiser, module),
        attention_operations=experts * counter.operations,
        other_operations=experts * operations.get_total_flops(),
        saved_outside_blocks=outside,
        saved_in_blocks=counter.saved.total(),
        saved_in_largest_block=max(counter.saved.values(), default=0),
        block_inputs=counter.block_inputs,
        attention_outputs=counter.attention_outputs,
        attention_calls=frozenset(counter.attention_calls),
        exchanged=experts * sum(context.sizes),
    )
