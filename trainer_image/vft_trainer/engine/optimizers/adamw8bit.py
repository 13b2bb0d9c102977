"""AdamW with its moments in a byte each, on the kernels of bitsandbytes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from bitsandbytes import functional as kernels

from vft_trainer.engine.optimizers.base import MOMENTS, Optimizer, SliceStepper, slices

_BLOCK = 256
"""Consecutive values of a master that share a scale. The kernels fix it."""


@dataclass(frozen=True)
class _Moment:
    """Each value is `table[code]` times its block's scale."""

    codes: torch.Tensor
    scales: torch.Tensor
    table: torch.Tensor

    def __getitem__(self, span: slice) -> "_Moment":
        return _Moment(self.codes[span], self.scales[span.start // _BLOCK : span.stop // _BLOCK], self.table)

    def values(self) -> torch.Tensor:
        return self.table[self.codes.int()] * self._scale_of_each()

    def set(self, values: torch.Tensor) -> None:
        """Takes the nearest codes, which the library's own quantizer does not always find."""
        blocks = torch.nn.functional.pad(values, (0, -len(values) % _BLOCK)).view(-1, _BLOCK)
        self.scales.copy_(blocks.abs().amax(dim=1))
        shares = (values / self._scale_of_each()).nan_to_num()
        self.codes.copy_(torch.bucketize(shares, (self.table[1:] + self.table[:-1]) / 2, out_int32=True))

    def _scale_of_each(self) -> torch.Tensor:
        return self.scales.repeat_interleave(_BLOCK)[: len(self.codes)]


class AdamW8bit(Optimizer):
    """Its checkpoints are AdamW's, so they load on any layout, and on the same one give the same codes."""

    def __init__(self, parameters: Iterable[Any], settings: dict[str, Any]) -> None:
        self.stepper = SliceStepper(parameters, settings, _update)
        signed = kernels.create_dynamic_map(signed=True)
        signed[0] = -1  # It is -0.993, with which a block's scale could not be told from its values.
        self._tables = dict(zip(MOMENTS, (signed, kernels.create_dynamic_map(signed=False)), strict=True))

    def start(self, master: torch.Tensor) -> None:
        self._tables = {part: table.to(master.device) for part, table in self._tables.items()}
        count = master.numel()
        self.stepper.state[master] = {"step": 0} | {
            part: _Moment(
                master.new_zeros(count, dtype=torch.uint8), master.new_zeros(-(-count // _BLOCK)), table
            )
            for part, table in self._tables.items()
        }

    def read(self, master: torch.Tensor, part: str) -> torch.Tensor:
        values = master.new_empty(master.numel())
        for span in slices(len(values)):
            values[span] = self.stepper.state[master][part][span].values()
        return values

    def write(self, master: torch.Tensor, part: str, values: torch.Tensor) -> None:
        for span in slices(len(values)):
            self.stepper.state[master][part][span].set(values[span])


def _update(weights: torch.Tensor, gradient: torch.Tensor, span: slice, state: dict[str, Any]) -> None:
    mean, square = (state[part][span] for part in MOMENTS)
    beta1, beta2 = state["betas"]
    kernels.optimizer_update_8bit_blockwise(
        "adam",
        g=gradient,
        p=weights,
        state1=mean.codes,
        state2=square.codes,
        qmap1=mean.table,
        qmap2=square.table,
        absmax1=mean.scales,
        absmax2=square.scales,
        beta1=beta1,
        beta2=beta2,
        beta3=0.0,
        alpha=0.0,
        eps=state["eps"],
        step=state["step"],
        lr=state["lr"],
        weight_decay=state["weight_decay"],
    )
