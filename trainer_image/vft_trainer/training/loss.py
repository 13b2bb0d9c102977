"""One forward pass, from a batch on the host to its loss."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from vft.spec.resolved import ResolvedSpec
from vft_trainer.devices import DTYPES
from vft_trainer.families.base import Family, Inputs
from vft_trainer.training.batches import MicroBatch


@dataclass(frozen=True)
class Loss:
    family: Family
    spec: ResolvedSpec
    denoiser: Any
    device: torch.device
    _tables: dict[torch.Size, Any] = field(default_factory=dict, init=False)

    def __call__(self, forward: Callable[..., Any], batch: MicroBatch) -> torch.Tensor:
        """Each sample's, in fp32. `forward` is the denoiser, or the engine around it."""
        error = self.prediction(forward, batch).float() - batch.target.to(self.device, non_blocking=True)
        return error[:, :, int(self.family.keeps_first_frame) :].square().flatten(1).mean(dim=1)

    def prediction(self, forward: Callable[..., Any], batch: MicroBatch) -> torch.Tensor:
        inputs = Inputs(
            noisy=self._moved(batch.inputs.noisy),
            timestep=batch.inputs.timestep.to(self.device, non_blocking=True),  # 16 bits would blur it.
            given={name: self._moved(tensor) for name, tensor in batch.inputs.given.items()},
        )
        arguments = self.family.denoiser_arguments(self.denoiser, inputs, self.spec.data)
        with self._rotary_tables_kept(inputs.noisy.shape):
            (prediction,) = forward(**arguments, return_dict=False)
        return self.family.as_latents(prediction, batch.target.shape)

    @contextlib.contextmanager
    def _rotary_tables_kept(self, shape: torch.Size) -> Iterator[None]:
        """Some denoisers would build them again in every step."""
        if not self.family.rotary_module:
            yield
            return
        module = self.denoiser.get_submodule(self.family.rotary_module)
        build = module.forward

        def kept(*args: Any) -> Any:
            if shape not in self._tables:
                self._tables[shape] = build(*args)
            return self._tables[shape]

        module.forward = kept
        try:
            yield
        finally:
            module.forward = build

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.to(self.device, non_blocking=True)
        return tensor.to(DTYPES[self.spec.train.precision]) if tensor.is_floating_point() else tensor
