"""The training loop."""

import logging
import threading
from dataclasses import dataclass, field

from vft.common.errors import Interrupted, Stale, UserError
from vft.protocol.stages import Progress, paused_message
from vft.runs.history import STOPPED_EARLY, StepMetrics
from vft.runs.run_record import Run
from vft_trainer.checkpoints.writer import CheckpointWriter
from vft_trainer.engine.engines import Engines
from vft_trainer.engine.fast_paths.compiler_cache import CompilerCache
from vft_trainer.engine.gang import Gang, stop_on_sigterm
from vft_trainer.engine.health import Health
from vft_trainer.engine.method import Method
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.tracking.recorder import Recorder
from vft_trainer.training.batches import Batches
from vft_trainer.training.deadlines import Deadlines
from vft_trainer.training.early_stopping import stops_early
from vft_trainer.training.schedule import Schedule
from vft_trainer.training.validation import Validator

log = logging.getLogger(__name__)

_MOST_SKIPS_IN_A_ROW = 20
"""Leaves fp16's loss scale room to fall from 65,536 to 1."""


class Paused(Interrupted):
    """The run has reached `pauseAtStep`, and that step is measured, saved and exported."""


@dataclass
class Loop:
    settings: Run
    gang: Gang
    method: Method
    engines: Engines
    batches: Batches
    schedule: Schedule
    validator: Validator
    checkpoints: CheckpointWriter
    recorder: Recorder
    compiler_cache: CompilerCache
    progress: ProgressReporter
    deadlines: Deadlines
    health: Health
    pause_at_step: int | None = None
    _skips: int = 0
    _stop: threading.Event = field(default_factory=stop_on_sigterm)

    def run(self) -> None:
        recorder = self.recorder
        try:
            for batch in recorder.waiting_for(self.batches.after(recorder.step)):
                save = self._vote(batch, self.checkpoints.is_due())
                assert not isinstance(batch, Exception)
                pauses = self.pause_at_step is not None and recorder.step >= self.pause_at_step
                # A diverging run must not push out its good checkpoints.
                if pauses or not self._skips or self.checkpoints.is_milestone(recorder.step):
                    self._validate_and_save(save or pauses)
                    if self._stops_early():
                        break
                if pauses:
                    raise Paused(paused_message(recorder.step))
                phases = self.method.phases(recorder.step + 1)
                with self.deadlines.step(phases, batch):
                    result = self.engines.train(phases, batch, self.schedule.rate(recorder.step + 1))
                    self._stop_if_diverged(recorder.record(batch, result))
                self.compiler_cache.save_if_grown()
                self._report()
            self._validate_and_save(True)
        except (Interrupted, Stale):
            with recorder.pause("saving"):
                self.checkpoints.save(scheduled=False)
            self._finish_saving()
            raise
        except UserError:
            self.checkpoints.wait()  # The last good checkpoint may still be on its way.
            raise
        self._finish_saving()

    def _vote(self, data: object, due: bool = False) -> bool:
        """Whether any rank finds a save due.

        Raises on all if a signal or a bad cache entry has reached one.
        """
        flags = isinstance(data, Stale), self._stop.is_set(), due, self.health.is_probe_due()
        with self.deadlines.waiting_for_peers():
            stale, stopping, due, is_probe_due = self.gang.any(*flags)
            if is_probe_due:
                self.health.probe()
        self.progress.beat()
        if stale:
            raise Stale(self.gang.first(str(data) if isinstance(data, Stale) else None) or "")
        if stopping:
            raise Interrupted(f"stopped on request, with step {self.recorder.step} saved")
        return due

    def _validate_and_save(self, save: bool) -> None:
        step = self.recorder.step
        if not (save or self._is_validation_due()) or self.checkpoints.has_scheduled(step):
            return
        with self.recorder.pause("validating"):
            held_out = self.validator.measure(step, before_each=self._vote)
        if held_out:
            self.recorder.record_evaluation(held_out)
        if save or self.checkpoints.is_among_the_best():
            with self.recorder.pause("saving"):
                self.checkpoints.save(scheduled=True, held_out_loss=held_out.whole.loss if held_out else None)

    def _is_validation_due(self) -> bool:
        return self.settings.spec.validation.is_due(self.recorder.step, self.settings.steps_an_epoch)

    def _stops_early(self) -> bool:
        # Only rank 0 has the metrics.
        if self._is_validation_due() and any(self.gang.any(stops_early(self.settings, self.recorder.steps))):
            self.recorder.stop_early()
            if self.gang.is_main:
                log.info("Step %d is the run's last: %s", self.recorder.step, STOPPED_EARLY)
        return self.recorder.stopped_early

    def _early_stop_warning(self) -> str:
        if self.recorder.held_out and self.recorder.held_out.clips == "heldOut":
            return f"{STOPPED_EARLY}; exports/final has its last step, and `vft fetch` gives its best"
        return STOPPED_EARLY

    def _stop_if_diverged(self, metrics: StepMetrics) -> None:
        step = metrics.step
        self._skips = self._skips + 1 if metrics.gradient_norm is None else 0
        if self._skips and self.gang.is_main:
            log.warning("Step %d was skipped, because its gradient is not finite", step)
        ends_badly = step == self.recorder.total and self._skips > 1 and metrics.loss is None
        if self._skips >= _MOST_SKIPS_IN_A_ROW or ends_badly:
            raise UserError(
                f"the loss or its gradient is not finite in steps {step - self._skips + 1} to {step};"
                " lower train.learningRate, or use train.precision: bf16 if the job has fp16"
            )

    def _finish_saving(self) -> None:
        with self.recorder.pause("saving"):
            self.checkpoints.wait()
        self._report()

    def _report(self) -> None:
        self.progress.report(self.progress_so_far(), "steps")

    def progress_so_far(self) -> Progress:
        return Progress(
            done=self.recorder.step,
            total=self.recorder.total,
            saved=self.checkpoints.committed,
            loss=self.recorder.loss,
            held_out=self.recorder.held_out,
            to_sample=self.checkpoints.to_sample,
            warning=self._early_stop_warning() if self.recorder.stopped_early else None,
            straggler=self.health.straggler,
            gpu_time=self.recorder.time_shares(),
        )
