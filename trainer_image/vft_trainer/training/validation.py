"""The loss that can be read: the same clips, noise and timesteps every time."""

import logging
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from vft.common.errors import Stale, UserError
from vft.protocol.stages import Evaluation
from vft.runs.cache_scheme import LOSS_MASK
from vft.runs.history import Measure
from vft_trainer.data.example import Example
from vft_trainer.engine.engines import Engines
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.method import Losses
from vft_trainer.runtime.hashing import short_digest
from vft_trainer.tracking.recorder import HeldOutLoss
from vft_trainer.training.batches import Batches

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _DrawLoss:
    set_index: int
    level: float
    loss: float
    figures: dict[str, float]


@dataclass(frozen=True)
class Validator:
    engines: Engines
    gang: Gang
    batches: Batches
    examples: Sequence[Example]
    """The examples that are measured. A set has held-out ones, or else a few from training."""
    trained_examples: Sequence[Example]
    """Those that are measured beside the held-out ones, so that the gap between the two shows overfitting."""
    set_names: Sequence[str]
    denoiser_variant: str | None
    """Any way in which the denoiser computes that makes its losses unlike earlier ones."""

    def measure(self, step: int, before_each: Callable[[object], object]) -> HeldOutLoss | None:
        """None if the method has no held-out loss.

        `before_each` sees each draw first, and must raise on all ranks if one is Stale.
        """
        with self.engines.exported_weights():
            draws = self._losses(self.examples, before_each)
            trained = self._losses(self.trained_examples, before_each) if self.trained_examples else []
        if not draws:
            return None
        if not all(math.isfinite(draw.loss) for draw in (*draws, *trained)):
            raise UserError(
                f"the held-out loss is not finite at step {step}, so these weights were not saved;"
                " lower train.learningRate, or use train.precision: bf16 if the job has fp16"
            )
        held_out = sorted({example.set_index for example in self.examples if example.held_out})
        counted = held_out or list(range(len(self.set_names)))

        def evaluation(sets: list[int]) -> Evaluation:
            loss = statistics.fmean(draw.loss for draw in draws if draw.set_index in sets)
            return Evaluation(loss=loss, clips="heldOut" if sets[0] in held_out else "training")

        whole = evaluation(counted)
        named_sets = self.set_names if len(self.set_names) > 1 else []
        by_set = {name: evaluation([index]) for index, name in enumerate(named_sets)}
        by_level = {
            f"{level:.3g}": statistics.fmean(
                draw.loss for draw in draws if draw.level == level and draw.set_index in counted
            )
            for level in sorted({draw.level for draw in draws})
        }
        figures = {
            name: statistics.fmean(draw.figures[name] for draw in draws if draw.set_index in counted)
            for name in draws[0].figures
        }
        on_training_clips = statistics.fmean(draw.loss for draw in trained) if trained else None
        if self.gang.is_main:
            name = "Held-out loss" if held_out else "Loss on fixed training clips"
            parts = "".join(f"; {name} {loss}" for name, loss in by_set.items())
            parts += f"; on training clips {on_training_clips:.5f}" if trained else ""
            log.info("%s at step %d: %.5f%s", name, step, whole.loss, parts)
        return HeldOutLoss(
            whole, by_set, by_level, self._measure(counted, by_level), figures, on_training_clips
        )

    def _losses(
        self, examples: Sequence[Example], before_each: Callable[[object], object]
    ) -> list[_DrawLoss]:
        """The loss of every draw on every replica."""
        own: list[tuple[int, float, Losses]] = []
        for draw in self.batches.held_out(examples):
            before_each(draw)
            assert not isinstance(draw, Stale)
            by_level = self.engines.evaluate(self.batches.method.evaluate, draw.batch)
            if not by_level:  # The method has no such loss, as each rank finds at its first draw.
                return []
            if not draw.batch.is_padding:
                own += [(draw.set_index, level, loss) for level, loss in by_level.items()]
        # They are read only now, so that the host never waits for the GPU between two passes.
        read = [
            _DrawLoss(
                index, level, loss.values.item(), {name: one.item() for name, one in loss.figures.items()}
            )
            for index, level, loss in own
        ]
        of_ranks = self.gang.gather(read)
        return [draw for of_rank in of_ranks[:: self.gang.context.size] for draw in of_rank]

    def _measure(self, sets: Sequence[int], levels: Iterable[str]) -> Measure:
        examples = [example for example in self.examples if example.set_index in sets]
        # An example's path seeds its noise.
        keys = [(example.path, example.text_key, example.as_filmed().latent_keys) for example in examples]
        has_masks = any(LOSS_MASK in example.conditions for example in examples)
        masking = f"masks with a floor of {self.batches.train.mask_floor:g}" if has_masks else None
        of_methods = (method.measure for method in self.batches.train.methods)
        details = ", ".join(filter(None, [masking, self.denoiser_variant, *of_methods]))
        return Measure(examples=short_digest(sorted(keys)), noise=", ".join(levels), loss=details or None)
