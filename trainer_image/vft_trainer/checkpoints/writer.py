"""Saves checkpoints. Training pauses only while each rank copies its shard to the host."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import safetensors.torch
import torch

from vft.common.errors import UserError
from vft.runs import history, paths, record_files
from vft.runs.history import StepMetrics
from vft.runs.manifests import CheckpointManifest, StoredFile
from vft.runs.run_record import Run
from vft_trainer.checkpoints.retention import kept_as_best, manifest_key, prune
from vft_trainer.engine.engines import Engines
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.sharded_state import Snapshot
from vft_trainer.export.exporter import Exporter
from vft_trainer.outputs.lease import Lease
from vft_trainer.runtime.devices import use_one_thread
from vft_trainer.tracking.recorder import Recorder

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LEASE_CHECKS = 30


@dataclass
class CheckpointWriter:
    """Each rank keeps and writes only its share of the state, and rank 0 commits when all have."""

    run: Run
    scratch: Path
    engines: Engines
    gang: Gang
    lease: Lease
    exporter: Exporter
    recorder: Recorder
    resumed: CheckpointManifest | None
    decay_at: Callable[[int], tuple[int, int | None]]
    """Gives the start and the end of the learning rate's decay at a step."""

    def __post_init__(self) -> None:
        self._output = self.lease.output
        self._policy = self.run.spec.checkpoints
        self._validation = self.run.spec.validation
        self._thread = ThreadPoolExecutor(1, initializer=use_one_thread)
        self._pending: Future[None] | None = None
        self._last_step = self.committed = self.recorder.step
        self._last_scheduled = self.resumed.step if self.resumed and self.resumed.scheduled else None
        self._last_save = self._last_check = time.monotonic()
        self._saved = self._committed_so_far(paths.CHECKPOINTS)
        self._exported = self._committed_so_far(paths.EXPORTS)

    @property
    def to_sample(self) -> int:
        """The newest step that is due for samples and can be rendered."""
        return (
            self._validation.last_due(self.committed, self.run.steps_an_epoch)
            if self._validation.prompts
            else 0
        )

    def has_scheduled(self, step: int) -> bool:
        return step == self._last_scheduled

    def is_milestone(self, step: int) -> bool:
        """Whether this very step may be kept or sampled, so that no later save can stand in for it."""
        validation = self._validation
        if (validation.prompts or validation.early_stopping) and validation.is_due(
            step, self.run.steps_an_epoch
        ):
            return True
        return bool(self._policy.keep_every and step % self._policy.keep_every == 0)

    def is_among_the_best(self) -> bool:
        """Whether the step that was just validated would be kept for its loss. All ranks must call this."""
        step = self.recorder.step
        _, best = kept_as_best(
            self.run.spec, self.recorder.steps, saved={*self._saved, step}, exported={*self._exported, step}
        )
        (is_best,) = self.gang.any(step > 0 and step in best)  # Only rank 0 has the metrics.
        return is_best

    def is_due(self) -> bool:
        """Whether a save is due. Clocks differ between ranks, so the gang must vote on the answer."""
        self._check_background_work()
        step = self.recorder.step
        is_periodic = self._policy.is_due(step, self.run.steps_an_epoch)
        overdue = time.monotonic() - self._last_save >= 60 * self._policy.every_minutes
        return step > 0 and (overdue or self.is_milestone(step) or is_periodic)

    def save(self, *, scheduled: bool, held_out_loss: float | None = None) -> None:
        """Starts a save, once the one before has ended. A scheduled save also exports."""
        step = self.recorder.step
        if step == self._last_step and not scheduled:
            return
        self.wait()
        # Resumed from a save on the way out, it need only add the export and the held-out loss.
        stored = self.resumed.files if self.resumed and self.resumed.step == step else []
        snapshot = self.engines.snapshot([self.engines.exported_part] if stored else self.engines.parts)
        (broken,) = self.gang.any(not snapshot.is_finite())
        if broken:
            raise UserError(f"the weights are not finite after step {step}; lower train.learningRate")
        decay_start, horizon = self.decay_at(step)
        manifest = partial(
            CheckpointManifest,
            step=step,
            run_id=self.run.id,
            **CheckpointManifest.fields_for(self.engines.optimizer_states()),
            recent_losses=list(self.recorder.recent_losses),
            held_out_loss=held_out_loss,
            horizon=horizon,
            decay_start=decay_start,
            scheduled=scheduled,
        )
        steps = list(self.recorder.steps)

        def store() -> None:
            files = stored or self._upload(step, snapshot)
            if scheduled:  # First, so that no checkpoint is kept as the best without its export.
                self.exporter.publish(paths.export(step), step, snapshot, held_out_loss)
            self._commit(step, partial(manifest, files=files), steps)

        if scheduled:
            self._saved.add(step)
            self._exported.add(step)
        self._last_step = step
        self._last_save = time.monotonic()
        self._last_scheduled = step if scheduled else None
        self._pending = self._thread.submit(store)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _committed_so_far(self, folder: str) -> set[int]:
        """On rank 0, the steps in `folder` up to the one that this attempt has resumed after."""
        steps = record_files.committed(self._output, folder) if self.gang.is_main else []
        return {step for step in steps if step <= self.recorder.step}

    def _check_background_work(self) -> None:
        """Raises for a failed upload or a lost lease, which should not wait for the next save."""
        if self._pending and self._pending.done():
            self.wait()
        idle = self.gang.is_main and not self._pending
        if idle and time.monotonic() - self._last_check > _SECONDS_BETWEEN_LEASE_CHECKS:
            self._last_check = time.monotonic()
            self._pending = self._thread.submit(self.lease.check)

    def _upload(self, step: int, snapshot: Snapshot) -> list[StoredFile]:
        tensors: dict[str, torch.Tensor] = {}
        for part in self.engines.parts:
            whole = snapshot.collect(part, self.engines.owners)
            tensors |= {f"{name}:{part}": tensor for name, tensor in whole.items()}
            if part != self.engines.exported_part:  # The export needs the weights again.
                del snapshot.pieces[part]
        path = f"{self.lease.writer_id}/part-{self.gang.rank:05d}.safetensors"
        local = self.scratch / "checkpoint.safetensors"
        safetensors.torch.save_file(tensors, local)
        del tensors, whole
        self._output.upload(f"{paths.checkpoint(step)}/{path}", local)
        files = self.gang.gather(StoredFile.of(local, path), in_background=True)
        local.unlink()
        return files

    def _commit(
        self, step: int, manifest: Callable[..., CheckpointManifest], steps: list[StepMetrics]
    ) -> None:
        if self.gang.is_main:
            path = f"{self.lease.writer_id}/{paths.METRICS}"
            content = history.to_lines(steps)
            self._output.write(f"{paths.checkpoint(step)}/{path}", content)
            self.lease.commit(manifest_key(step), manifest(metrics=StoredFile.of_content(content, path)))
            self.committed = step
            log.info("Saved step %d", step)
            prune(self._output, self.run, steps, newest=step)
        self.gang.gather(None, in_background=True)
        self.committed = step
