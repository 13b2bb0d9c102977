"""The loss that can be read: the same clips, noise and timesteps every time."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from vft.errors import Stale, UserError
from vft.spec.model import Validation
from vft.stages import Evaluation
from vft_trainer.data.holdout import Split
from vft_trainer.engine.deepspeed_engine import Engine
from vft_trainer.engine.gang import Gang
from vft_trainer.training.batches import Batches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validator:
    settings: Validation
    engine: Engine
    gang: Gang
    batches: Batches
    split: Split

    def measure(self, step: int, before_each: Callable[[object], object]) -> Evaluation:
        """Measures it. `before_each` sees each draw first, and must raise on all ranks if one is Stale."""
        total = torch.zeros((), dtype=torch.float64, device=self.gang.device)
        for draw in self.batches.held_out(self.split.measured):
            before_each(draw)
            assert not isinstance(draw, Stale)
            batch, share = draw
            total += self.engine.evaluate(batch).double() * share
        loss = self.gang.stack(total).sum().item()
        if not math.isfinite(loss):
            raise UserError(
                f"the held-out loss is not finite at step {step}, so these weights were not saved;"
                " lower train.learningRate, or use train.precision: bf16 in place of fp16"
            )
        if self.gang.is_main:
            name = "Held-out loss" if self.split.held_out else "Loss on fixed training clips"
            log.info("%s at step %d: %.5f", name, step, loss)
        return Evaluation(loss=loss, clips="heldOut" if self.split.held_out else "training")
