"""Records each step's figures, and what the attempt spends its time on."""

import collections
import contextlib
import math
import resource
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import torch

from vft.protocol.stages import Evaluation
from vft.runs import history
from vft.runs.history import BANDS, MEAN_LOSS_STEPS, Attempt, Measure, Seconds, StepMetrics
from vft.runs.manifests import CheckpointManifest
from vft.runs.ranking import current_curve, on_held_out_clips
from vft_trainer.engine.batch import MicroBatch
from vft_trainer.engine.engines import StepResult
from vft_trainer.engine.gang import Gang
from vft_trainer.runtime.devices import device_name
from vft_trainer.runtime.hardware import peak_operations


@dataclass(frozen=True)
class HeldOutLoss:
    whole: Evaluation
    by_set: dict[str, Evaluation]
    """Empty if there is one set."""
    by_level: dict[str, float]
    measure: Measure
    figures: dict[str, float]
    on_training_clips: float | None
    """Set if `whole` is on held-out clips."""


@dataclass
class Recorder:
    """All ranks keep one, and only rank 0's has the steps of earlier attempts."""

    gang: Gang
    resumed: CheckpointManifest | None
    steps: list[StepMetrics]
    total: int
    operations: Mapping[str, int]
    """The operations of one example, by bucket."""
    started_at: datetime
    attempts: Sequence[Attempt]
    """The run's earlier attempts."""

    def __post_init__(self) -> None:
        self._earlier_rank_seconds = history.total_rank_seconds(self.attempts)
        self.stopped_early = False
        self.step = self._first_step = self.resumed.step if self.resumed else 0
        self.held_out = self.gang.gather(history.last_evaluation(self.steps))[0]
        losses = self.resumed.recent_losses if self.resumed else []
        self.recent_losses = collections.deque(losses, MEAN_LOSS_STEPS)
        self._device = device_name(self.gang.device)
        self._step_start = time.monotonic()
        start_up = (datetime.now(UTC) - self.started_at).total_seconds()
        self._seconds = dict.fromkeys(Seconds.model_fields, 0.0) | {"start_up": start_up}
        self._waited = 0.0

    @property
    def loss(self) -> float | None:
        return statistics.fmean(self.recent_losses) if self.recent_losses else None

    @contextlib.contextmanager
    def pause(self, use: str) -> Iterator[None]:
        """Times what is no part of a step. `use` is a field of Seconds."""
        since = time.monotonic()
        try:
            yield
        finally:
            seconds = time.monotonic() - since
            self._seconds[use] += seconds
            self._step_start += seconds

    def waiting_for(
        self, steps: Iterator[list[MicroBatch] | Exception]
    ) -> Iterator[list[MicroBatch] | Exception]:
        since = time.monotonic()
        for step in steps:
            self._waited = time.monotonic() - since
            yield step
            since = time.monotonic()

    def record(self, batches: list[MicroBatch], result: StepResult) -> StepMetrics:
        """Counts one step. All ranks must call this."""
        bands = (torch.tensor(result.levels) * len(BANDS)).long().clamp(max=len(BANDS) - 1)
        by_band = torch.zeros(2, len(BANDS), dtype=torch.float64)
        by_band.index_add_(1, bands, torch.stack([result.losses.cpu(), torch.ones(len(bands))]).double())
        drawn = [batch.bucket for batch in batches if not batch.is_padding for _ in batch.weights]
        own_operations = sum(self.operations[bucket] for bucket in drawn)
        own = torch.tensor(
            [len(drawn), own_operations, self._waited, self._peak_memory()], dtype=torch.float64
        )
        table = self.gang.stack(torch.cat([by_band.flatten(), own]))
        totals = table[:: self.gang.context.size].sum(dim=0)  # The ranks of a context group have the same.
        sums, counts = totals[:-4].view(2, -1).tolist()
        examples, operations = totals[-4:-2].tolist()
        waits, peaks = table[:, -2:].T.tolist()
        loss = sum(sums) / sum(counts)
        now = time.monotonic()
        seconds = now - self._step_start
        self._step_start = now
        waited = min(max(waits), seconds)
        self._seconds["waiting_for_data"] += waited
        self._seconds["training"] += seconds - waited
        peak = peak_operations(self._device)
        metrics = StepMetrics(
            step=self.step + 1,
            time=datetime.now(UTC),
            gradient_norm=result.gradient_norm,
            learning_rate=result.learning_rate,
            samples_per_second=examples / seconds,
            mfu=peak and operations / (seconds * peak * self.gang.size),
            data_wait_seconds=waited,
            peak_memory_bytes=max(peaks),
            figures=self._means(result.figures) if result.figures else None,
        )
        if math.isfinite(loss):
            means = {
                band: total / count for band, total, count in zip(BANDS, sums, counts, strict=True) if count
            }
            metrics = metrics.but(loss=loss, loss_by_band=means)
            self.recent_losses.append(loss)
        if self.gang.is_main:
            self.steps.append(metrics)
        self.step += 1
        return metrics

    def _means(self, figures: Mapping[str, list[float]]) -> dict[str, float]:
        """Each figure's mean over all ranks' examples, where that is finite."""
        of_replicas = self.gang.gather(figures)[:: self.gang.context.size]
        values = {name: [value for own in of_replicas for value in own[name]] for name in figures}
        return {name: statistics.fmean(found) for name, found in values.items() if math.isfinite(sum(found))}

    def record_evaluation(self, loss: HeldOutLoss) -> None:
        self.held_out = loss.whole
        if self.gang.is_main:
            last = self.steps[-1] if self.steps else StepMetrics(step=0, time=datetime.now(UTC))
            self.steps[-1:] = [
                last.but(
                    held_out=loss.whole,
                    held_out_by_set=loss.by_set or None,
                    held_out_by_level=loss.by_level or None,
                    held_out_measure=loss.measure,
                    held_out_figures=loss.figures or None,
                    training_clips_loss=loss.on_training_clips,
                )
            ]

    def stop_early(self) -> None:
        self.total = self.step
        self.stopped_early = True

    def attempt(self) -> Attempt:
        return Attempt(
            earlier_attempts=len(self.attempts),
            earlier_rank_seconds=self._earlier_rank_seconds,
            held_out=self.held_out,
            held_out_measure=next(
                (step.held_out_measure for step in reversed(self.steps) if step.held_out), None
            ),
            best_held_out=self._best_held_out() if self.stopped_early else None,
            started_at=self.started_at,
            updated_at=datetime.now(UTC),
            ranks=self.gang.size,
            device=self._device,
            first_step=self._first_step,
            last_step=self.step,
            total_steps=self.total,
            seconds=Seconds(**self._seconds),
            stopped_early=self.stopped_early,
        )

    def time_shares(self) -> dict[str, float] | None:
        return history.time_shares([*self.attempts, self.attempt()]) if self.gang.is_main else None

    def _best_held_out(self) -> Evaluation | None:
        losses = [loss for step, loss in current_curve(on_held_out_clips(self.steps)).items() if step]
        return Evaluation(loss=min(losses), clips="heldOut") if losses else None

    def _peak_memory(self) -> int:
        if self.gang.device.type == "cpu":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak
