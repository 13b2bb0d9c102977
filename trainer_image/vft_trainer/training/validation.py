"""The loss that can be read: the same clips, noise and timesteps every time."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from vft.errors import Stale, UserError
from vft.stages import Evaluation
from vft_trainer.training.batches import Batches
from vft_trainer.training.engine import Engine
from vft_trainer.training.gang import Gang
from vft_trainer.training.order import Split

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validator:
    engine: Engine
    gang: Gang
    batches: Batches
    samples: Split

    def measure(self, step: int, before_each: Callable[[object], object]) -> Evaluation:
        """`before_each` sees each example first, and must raise on all ranks if one is Stale."""
        total = torch.zeros((), dtype=torch.float64, device=self.gang.device)
        for example in self.batches.held_out(self.samples.held_out or self.samples.stand_ins):
            before_each(example)
            assert not isinstance(example, Stale)
            batch, weight = example
            total += self.engine.evaluate(batch).double() * weight
        loss = self.gang.stack(total).sum().item()
        if not math.isfinite(loss):
            raise UserError(
                f"the held-out loss is not finite at step {step}, so these weights were not saved;"
                " lower train.learningRate, or use train.precision: bf16 in place of fp16"
            )
        if self.gang.leads:
            name = "Held-out loss" if self.samples.held_out else "Loss on fixed training clips"
            log.info("%s at step %d: %.5f", name, step, loss)
        return Evaluation(loss=loss, clips="heldOut" if self.samples.held_out else "training")
