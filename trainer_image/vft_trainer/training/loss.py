"""One forward pass, from a batch on the host to its loss."""

from collections.abc import Callable
from dataclasses import dataclass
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
        (prediction,) = forward(
            **self.family.denoiser_arguments(self.denoiser, inputs, self.spec.data), return_dict=False
        )
        return self.family.as_latents(prediction, batch.target.shape)

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.to(self.device, non_blocking=True)
        return tensor.to(DTYPES[self.spec.train.precision]) if tensor.is_floating_point() else tensor
