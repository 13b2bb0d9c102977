"""Trades time for memory, by computing a block's activations again in the backward pass.

Its use of torch's dispatch modes was checked against torch 2.11 and 2.13.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from vft.spec.train import Recompute
from vft_trainer.engine.fast_paths.compiler import CompilationError, compiled_region, warn_of_fallback
from vft_trainer.engine.memory_trace import is_worth_keeping
from vft_trainer.engine.offload import InputOffloader
from vft_trainer.engine.recompute_plan import RecomputePlan

_Forward = Callable[..., Any]


class Recomputation:
    """Wraps the blocks from outside, since ModelScope's UNet has no switch of its own."""

    def __init__(self, denoisers: Sequence[Sequence[Any]], plan: RecomputePlan) -> None:
        """`denoisers` has the blocks of each of a method's models. All follow the same plan."""
        self.plan = plan
        self.compiled = False
        self.on_failure: Callable[[Exception], None] = partial(warn_of_fallback, "the denoiser")
        """A failure to compile turns compilation off. The pass goes on, since other ranks wait for it."""
        self._offloader = InputOffloader()
        for blocks in denoisers:
            for index, block in enumerate(blocks):
                block.forward = partial(self._forward, block.forward, index, len(blocks))

    def _forward(self, forward: _Forward, index: int, blocks: int, /, *args: Any, **kwargs: Any) -> Any:
        level = self.plan.levels(blocks)[index] if torch.is_grad_enabled() else "none"
        try:
            return self._at_level(level, forward, *args, **kwargs)
        except CompilationError as error:
            self.on_failure(error)
        # The blocks before this one are recomputed as they ran, since each has kept its own function.
        self.compiled = False
        return self._at_level(level, forward, *args, **kwargs)

    @contextlib.contextmanager
    def raising_failures(self) -> Iterator[None]:
        """For a trial: raises a failure to compile, once the pass has ended."""
        usual = self.on_failure
        failures: list[Exception] = []
        self.on_failure = failures.append
        try:
            yield
        finally:
            self.on_failure = usual
        if failures:
            raise failures[0]

    def _at_level(self, level: Recompute, forward: _Forward, /, *args: Any, **kwargs: Any) -> Any:
        # What is kept selectively must be known to the compiler. All else is kept or dropped around it.
        inner: _Forward = _keeping_attention if level == "exceptAttention" else _call
        inner = _compiled(inner) if self.compiled else inner
        if level in {"none", "exceptAttention"}:
            return inner(forward, *args, **kwargs)

        # It is kept until the backward pass, so it must not refer to the arguments that are offloaded.
        def run(*values: Any, count: int = len(args), names: tuple[str, ...] = tuple(kwargs)) -> Any:
            return inner(forward, *values[:count], **dict(zip(names, values[count:], strict=True)))

        with self._offloader.offloading() if level == "offload" else contextlib.nullcontext():
            # Only positional tensors are saved, and so offloaded.
            return _checkpointed(run, *args, *kwargs.values())


_compiled = functools.cache(compiled_region)


def _call(forward: _Forward, *args: Any, **kwargs: Any) -> Any:
    return forward(*args, **kwargs)


def _keeping_attention(forward: _Forward, *args: Any, **kwargs: Any) -> Any:
    contexts = _compilers_contexts if torch.compiler.is_compiling() else _eager_contexts
    return _checkpointed(forward, *args, context_fn=contexts, **kwargs)


def _checkpointed(forward: _Forward, *args: Any, **kwargs: Any) -> Any:
    """torch's checkpoint, unchecked: ZeRO-3 has released the weights before their shapes are compared."""
    return checkpoint.checkpoint(forward, *args, use_reentrant=False, determinism_check="none", **kwargs)


def _is_kept(operation: Any, args: Sequence[Any]) -> bool:
    return "scaled_dot_product" in operation.__name__ and is_worth_keeping(query=args[0], key=args[1])


def _policy(_: object, operation: Any, *args: object, **kwargs: object) -> checkpoint.CheckpointPolicy:
    policies = checkpoint.CheckpointPolicy
    return policies.MUST_SAVE if _is_kept(operation, args) else policies.PREFER_RECOMPUTE


_compilers_contexts = partial(checkpoint.create_selective_checkpoint_contexts, _policy)


class _KeptAttention(TorchDispatchMode):
    """Keeps self-attention's results.

    torch's own modes need alike passes, and ZeRO-3's hooks differ between them.
    """

    def __init__(self, kept: collections.deque[Any], *, replays: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._kept = kept
        self._replays = replays

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_kept = _is_kept(operation, args)
        if self._replays and is_kept:
            return self._kept.popleft()
        result = operation(*args, **kwargs or {})
        if is_kept:
            self._kept.append(tree_map_only(torch.Tensor, torch.Tensor.detach, result))
        return result


def _eager_contexts() -> tuple[_KeptAttention, _KeptAttention]:
    kept: collections.deque[Any] = collections.deque()
    return _KeptAttention(kept, replays=False), _KeptAttention(kept, replays=True)
