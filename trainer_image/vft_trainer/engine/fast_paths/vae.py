"""Speeds up the VAE, which is nearly all the cost of caching."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from vft_trainer.engine.fast_paths import causal_vae
from vft_trainer.engine.fast_paths.compiler import CompilationError, compiled_region, warn_of_fallback
from vft_trainer.engine.fast_paths.selector import FastPath, FastPathSelector, Workload

T = TypeVar("T")

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_SECONDS_TO_COMPILE = 120
_SHARE_SAVED_BY_COMPILING = 0.2
"""Assumed, since to measure them is to pay them."""


class FastVae:
    """The switches of a VAE's encoder."""

    def __init__(
        self, vae: Any, compiled_modules: str, encode: Callable[[], Sequence[torch.Tensor]], timed: Workload
    ) -> None:
        """`encode` gives the results that are compared. `compiled_modules` is part of their class names."""
        self._vae = vae
        self._path = functools.partial(FastPath, plain="off", results=encode, dtype=vae.dtype, workload=timed)
        modules = vae.encoder.modules()
        self._uncompiled = {
            layer: layer.forward for layer in modules if compiled_modules in type(layer).__name__
        }

    def eager_paths(self) -> list[FastPath]:
        paths = [self._path("vaeChannelsLast", ["on", "off"], switch_to=self._set_memory_format)]
        if causal_vae.applies_to(self._vae):
            switch_to = lambda name: causal_vae.switch(self._vae, on=name == "on")  # noqa: E731
            paths.append(self._path("vaeCausalConvolutions", ["on", "off"], switch_to=switch_to))
        return paths

    def compilation_path(self, candidates: Sequence[str]) -> FastPath:
        return self._path("vaeCompilation", candidates, switch_to=self._compile)

    def choose(self, selector: FastPathSelector, compile_setting: str, batches: float) -> None:
        """Switches the best paths on. `batches` is all the work to come, in units of the timed batch."""
        seconds = 0.0
        for path in self.eager_paths():
            choice = selector.choose(path)
            if timing := selector.timings.get(path.name):
                seconds = batches * (timing.seconds[choice] or 0)
        repays = seconds * _SHARE_SAVED_BY_COMPILING > _SECONDS_TO_COMPILE
        candidates = {"always": ["blocks"], "auto": ["blocks", "off"] if repays else [], "never": []}
        selector.choose(self.compilation_path(candidates[compile_setting]))

    def run(self, work: Callable[[], T]) -> T:
        """Does the work; again, and uncompiled from then on, if its shapes cannot be compiled."""
        try:
            return work()
        except CompilationError as error:
            warn_of_fallback("the VAE", error)
        self._compile("off")
        return work()

    def _set_memory_format(self, name: str) -> None:
        # A convolution's output follows its weight, so the activations keep this format from then on.
        for module in self._vae.encoder.modules():
            if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d):
                memory_format = (
                    _CHANNELS_LAST[module.weight.dim()] if name == "on" else torch.contiguous_format
                )
                module.weight.data = module.weight.data.clone(memory_format=memory_format)

    def _compile(self, name: str) -> None:
        for module, forward in self._uncompiled.items():
            module.forward = compiled_region(forward) if name == "blocks" else forward
