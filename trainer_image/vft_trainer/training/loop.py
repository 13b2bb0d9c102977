"""The training loop."""

import collections
import logging
import math
import statistics

from vft.errors import Interrupted, Stale, UserError
from vft_trainer.checkpoints.shelf import CheckpointManifest
from vft_trainer.checkpoints.writer import CheckpointWriter
from vft_trainer.data.samples import Sample
from vft_trainer.pod import Pod
from vft_trainer.training.batches import Batches
from vft_trainer.training.engine import Engine
from vft_trainer.training.gang import Gang, stop_on_sigterm
from vft_trainer.training.schedule import Schedule

log = logging.getLogger(__name__)

_STEPS_IN_THE_MEAN_LOSS = 50
_MOST_SKIPS_IN_A_ROW = 20
"""Leaves fp16's loss scale room to fall from 65,536 to 1."""


class Loop:
    def __init__(
        self,
        pod: Pod,
        gang: Gang,
        engine: Engine,
        batches: Batches,
        checkpoints: CheckpointWriter,
        *,
        held_out: list[Sample],
        resumed: CheckpointManifest | None,
        schedule: Schedule,
        total: int,
    ) -> None:
        self._schedule = schedule
        self._pod, self._gang, self._engine, self._batches = pod, gang, engine, batches
        self._checkpoints, self._held_out, self._total = checkpoints, held_out, total
        self._step = resumed.step if resumed else 0
        self._losses = collections.deque(resumed.recent_losses if resumed else [], _STEPS_IN_THE_MEAN_LOSS)
        self._skips = 0
        self._stop = stop_on_sigterm()
        self.gradient_norm: float | None = None

    @property
    def loss(self) -> float | None:
        return statistics.fmean(self._losses) if self._losses else None

    def run(self) -> None:
        try:
            for batch in self._batches.after(self._step):
                due = self._vote(batch, self._checkpoints.is_due(self._step))
                assert not isinstance(batch, Stale)
                if due and not self._skips:  # A diverging run must not push out its good checkpoints.
                    self._save_and_export()
                self._step += 1
                update = self._engine.train(batch, self._schedule.rate(self._step))
                self._record(self._gang.mean(update.losses.mean()), update.gradient_norm)
                self._report()
            self._save_and_export()
        except (Interrupted, Stale):
            self._checkpoints.save(self._step, list(self._losses))
            self._finish_saving()
            raise
        self._finish_saving()

    def _vote(self, data: object, due: bool = False) -> bool:
        """A signal or a bad cache entry reaches one rank, and all must stop at the same step."""
        stale, stopping, due = self._gang.any(isinstance(data, Stale), self._stop.is_set(), due)
        if stale:
            raise Stale(self._gang.first(str(data) if isinstance(data, Stale) else None))
        if stopping:
            raise Interrupted(f"stopped on request, with step {self._step} saved")
        return due

    def _record(self, loss: float, gradient_norm: float | None) -> None:
        self.gradient_norm = gradient_norm
        self._skips = self._skips + 1 if gradient_norm is None else 0
        if math.isfinite(loss):
            self._losses.append(loss)
        if self._skips and self._gang.leads:
            log.warning("Step %d was skipped, because its gradient is not finite", self._step)
        ends_badly = self._step == self._total and self._skips > 1 and not math.isfinite(loss)
        if self._skips >= _MOST_SKIPS_IN_A_ROW or ends_badly:
            self._checkpoints.wait()
            steps = f"steps {self._step - self._skips + 1} to {self._step}"
            raise UserError(
                f"the loss or its gradient is not finite in {steps};"
                " lower train.learningRate, or use train.precision: bf16 in place of fp16"
            )

    def _save_and_export(self) -> None:
        if not self._checkpoints.has(self._step):
            self._checkpoints.save(
                self._step, list(self._losses), held_out_loss=self._evaluate(), export=True
            )

    def _evaluate(self) -> float | None:
        total = 0.0
        for example in self._batches.held_out(self._held_out):
            self._vote(example)
            assert not isinstance(example, Stale)
            batch, weight = example
            total += self._gang.mean(self._engine.evaluate(batch).double() * weight) * self._gang.size
            self._pod.mailbox.beat()
        if not self._held_out or not math.isfinite(total):
            return None
        if self._gang.leads:
            log.info("Held-out loss after step %d: %.5f", self._step, total)
        return total

    def _finish_saving(self) -> None:
        self._checkpoints.wait()
        self._report()

    def _report(self) -> None:
        self._pod.report(
            self._step, self._total, unit="steps", saved=self._checkpoints.committed, loss=self.loss
        )
