"""Records each step's figures, and what the attempt spends its time on."""

import collections
import contextlib
import math
import resource
import statistics
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

import torch

from vft.history import BANDS, MEAN_LOSS_STEPS, Attempt, Seconds, StepMetrics, last_evaluation
from vft.runfiles import CheckpointManifest
from vft.stages import Evaluation
from vft_trainer.engine.batch import MicroBatch
from vft_trainer.engine.deepspeed_engine import Update
from vft_trainer.engine.gang import Gang
from vft_trainer.runtime.devices import device_name
from vft_trainer.runtime.hardware import peak_operations


class Recorder:
    """All ranks keep one, and only rank 0's has the steps of earlier attempts."""

    def __init__(
        self,
        gang: Gang,
        resumed: CheckpointManifest | None,
        earlier: list[StepMetrics],
        *,
        total: int,
        operations: Mapping[str, int],
        started_at: datetime,
    ) -> None:
        """`operations` are those of one example, by bucket."""
        self._gang = gang
        self._operations = operations
        self._started_at = started_at
        self.total = total
        self.step = self._first_step = resumed.step if resumed else 0
        self.steps = earlier
        self.held_out = gang.gather(last_evaluation(earlier))[0]
        self.recent_losses = collections.deque(resumed.recent_losses if resumed else [], MEAN_LOSS_STEPS)
        self._device = device_name(gang.device)
        self._step_start = time.monotonic()
        start_up = (datetime.now(UTC) - started_at).total_seconds()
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

    def record(self, batches: list[MicroBatch], update: Update) -> StepMetrics:
        """Counts one step. All ranks must call this."""
        levels = torch.tensor([level for batch in batches for level in batch.levels])
        own = torch.tensor([self._waited, self._peak_memory()], dtype=torch.float64)
        table = self._gang.stack(torch.cat([update.losses.cpu(), levels, own]))
        examples = table[:: self._gang.context.size]  # The ranks of a context group have the same.
        losses = examples[:, : len(levels)].flatten()
        levels = examples[:, len(levels) : -2].flatten()
        (waits, peaks) = table[:, -2:].T.tolist()
        bands = (levels * len(BANDS)).long().clamp(max=len(BANDS) - 1)
        loss = losses.mean().item()
        now = time.monotonic()
        seconds = now - self._step_start
        self._step_start = now
        waited = min(max(waits), seconds)
        self._seconds["waiting_for_data"] += waited
        self._seconds["training"] += seconds - waited
        peak = peak_operations(self._device)
        operations = self._operations[batches[0].bucket]
        metrics = StepMetrics(
            step=self.step + 1,
            time=datetime.now(UTC),
            gradient_norm=update.gradient_norm,
            learning_rate=update.learning_rate,
            samples_per_second=len(losses) / seconds,
            mfu=peak and operations * len(losses) / (seconds * peak * self._gang.size),
            data_wait_seconds=waited,
            peak_memory_bytes=max(peaks),
        )
        if math.isfinite(loss):
            by_band = {BANDS[band]: losses[bands == band].mean().item() for band in bands.unique().tolist()}
            metrics = metrics.but(loss=loss, loss_by_band=by_band)
            self.recent_losses.append(loss)
        if self._gang.is_main:
            self.steps.append(metrics)
        self.step += 1
        return metrics

    def record_evaluation(self, evaluation: Evaluation) -> None:
        self.held_out = evaluation
        if self.steps:
            self.steps[-1] = self.steps[-1].but(held_out=evaluation)
        elif self._gang.is_main:
            self.steps.append(StepMetrics(step=0, time=datetime.now(UTC), held_out=evaluation))

    def attempt(self) -> Attempt:
        return Attempt(
            started_at=self._started_at,
            updated_at=datetime.now(UTC),
            ranks=self._gang.size,
            device=self._device,
            first_step=self._first_step,
            last_step=self.step,
            total_steps=self.total,
            seconds=Seconds(**self._seconds),
        )

    def _peak_memory(self) -> int:
        if self._gang.device.type == "cpu":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak
