"""The loss that can be read: the same clips, noise and timesteps every time."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from vft.errors import Stale, UserError
from vft.spec.model import Validation
from vft.stages import Evaluation
from vft_trainer.data.example import Example
from vft_trainer.engine.experts import Experts
from vft_trainer.engine.gang import Gang
from vft_trainer.training.batches import Batches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Validator:
    settings: Validation
    engine: Experts
    gang: Gang
    batches: Batches
    examples: Sequence[Example]
    """Those that are measured. A set has held-out ones, or else a few from training."""
    set_names: Sequence[str]

    def measure(
        self, step: int, before_each: Callable[[object], object]
    ) -> tuple[Evaluation, dict[str, Evaluation]]:
        """The loss, and that of each set if there are several.

        `before_each` sees each draw first, and must raise on all ranks if one is Stale.
        """
        sums = torch.zeros(len(self.set_names), dtype=torch.float64, device=self.gang.device)
        counts = torch.zeros(len(self.set_names), dtype=torch.float64)
        for draw in self.batches.held_out(self.examples):
            before_each(draw)
            assert not isinstance(draw, Stale)
            batch, index = draw
            loss = self.engine.evaluate(batch)
            if not batch.is_padding:
                sums[index] += loss
                counts[index] += 1
        sums, counts = self.gang.stack(torch.stack([sums.cpu(), counts])).sum(dim=0)
        if not math.isfinite(sums.sum()):
            raise UserError(
                f"the held-out loss is not finite at step {step}, so these weights were not saved;"
                " lower train.learningRate, or use train.precision: bf16 in place of fp16"
            )
        held_out = sorted({example.set_index for example in self.examples if example.held_out})

        def evaluation(sets: list[int]) -> Evaluation:
            loss = (sums[sets].sum() / counts[sets].sum()).item()
            return Evaluation(loss=loss, clips="heldOut" if sets[0] in held_out else "training")

        whole = evaluation(held_out or list(range(len(self.set_names))))
        by_set = {
            name: evaluation([index]) for index, name in enumerate(self.set_names) if self.set_names[1:]
        }
        if self.gang.is_main:
            name = "Held-out loss" if held_out else "Loss on fixed training clips"
            parts = "".join(f"; {name} {each}" for name, each in by_set.items())
            log.info("%s at step %d: %.5f%s", name, step, whole.loss, parts)
        return whole, by_set
