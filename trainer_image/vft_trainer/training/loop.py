"""The training loop."""

import logging
import threading
from dataclasses import dataclass, field

from vft.errors import Interrupted, Stale, UserError
from vft.history import StepMetrics
from vft_trainer.checkpoints.writer import CheckpointWriter
from vft_trainer.fast.compiler_cache import CompilerCache
from vft_trainer.pod import Pod
from vft_trainer.tracking.journal import Journal
from vft_trainer.training.batches import Batches
from vft_trainer.training.engine import Engine
from vft_trainer.training.gang import Gang, stop_on_sigterm
from vft_trainer.training.schedule import Schedule
from vft_trainer.training.validation import Validator

log = logging.getLogger(__name__)

_MOST_SKIPS_IN_A_ROW = 20
"""Leaves fp16's loss scale room to fall from 65,536 to 1."""


@dataclass
class Loop:
    pod: Pod
    gang: Gang
    engine: Engine
    batches: Batches
    schedule: Schedule
    validator: Validator
    checkpoints: CheckpointWriter
    journal: Journal
    compiler_cache: CompilerCache
    _skips: int = 0
    _stop: threading.Event = field(default_factory=stop_on_sigterm)

    def run(self) -> None:
        journal = self.journal
        try:
            for batch in journal.waiting_for(self.batches.after(journal.step)):
                save = self._vote(batch, self.checkpoints.is_due())
                assert not isinstance(batch, Exception)
                # A diverging run must not push out its good checkpoints.
                if not self._skips or self.checkpoints.is_milestone(journal.step):
                    self._validate_and_save(save)
                update = self.engine.train(batch, self.schedule.rate(journal.step + 1))
                self._stop_if_diverged(journal.record(batch, update))
                self.compiler_cache.save_if_grown()
                self._report()
            self._validate_and_save(True)
        except (Interrupted, Stale):
            with journal.pause("saving"):
                self.checkpoints.save(scheduled=False)
            self._finish_saving()
            raise
        except UserError:
            self.checkpoints.wait()  # The last good checkpoint may still be on its way.
            raise
        self._finish_saving()

    def _vote(self, data: object, due: bool = False) -> bool:
        """A signal or a bad cache entry reaches one rank, and all must stop at the same step."""
        stale, stopping, due = self.gang.any(isinstance(data, Stale), self._stop.is_set(), due)
        self.pod.mailbox.beat()
        if stale:
            raise Stale(self.gang.first(str(data) if isinstance(data, Stale) else None) or "")
        if stopping:
            raise Interrupted(f"stopped on request, with step {self.journal.step} saved")
        return due

    def _validate_and_save(self, save: bool) -> None:
        step = self.journal.step
        if not (save or self.pod.run.spec.validation.is_due(step)) or self.checkpoints.has_scheduled(step):
            return
        with self.journal.pause("validating"):
            evaluation = self.validator.measure(step, before_each=self._vote)
        self.journal.record_evaluation(evaluation)
        if save:
            with self.journal.pause("saving"):
                self.checkpoints.save(scheduled=True, held_out_loss=evaluation.loss)

    def _stop_if_diverged(self, metrics: StepMetrics) -> None:
        step = metrics.step
        self._skips = self._skips + 1 if metrics.gradient_norm is None else 0
        if self._skips and self.gang.leads:
            log.warning("Step %d was skipped, because its gradient is not finite", step)
        ends_badly = step == self.journal.total and self._skips > 1 and metrics.loss is None
        if self._skips >= _MOST_SKIPS_IN_A_ROW or ends_badly:
            raise UserError(
                f"the loss or its gradient is not finite in steps {step - self._skips + 1} to {step};"
                " lower train.learningRate, or use train.precision: bf16 in place of fp16"
            )

    def _finish_saving(self) -> None:
        with self.journal.pause("saving"):
            self.checkpoints.wait()
        self._report()

    def _report(self) -> None:
        self.pod.report(
            self.journal.step,
            self.journal.total,
            unit="steps",
            saved=self.checkpoints.committed,
            loss=self.journal.loss,
            held_out=self.journal.held_out,
            to_sample=self.checkpoints.to_sample,
        )
