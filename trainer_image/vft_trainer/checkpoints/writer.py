"""Saves checkpoints. Training pauses for the copy to host memory; the upload runs behind it."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor

import safetensors.torch

from vft import layout
from vft.errors import UserError
from vft.runfiles import StoredFile
from vft_trainer.checkpoints.lease import Lease
from vft_trainer.checkpoints.shelf import CheckpointManifest, manifest_key, prune
from vft_trainer.export.exporter import Exporter
from vft_trainer.families.base import Tensors
from vft_trainer.pod import Pod
from vft_trainer.training.engine import WEIGHT, Engine
from vft_trainer.training.gang import Gang

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LEASE_CHECKS = 30


class CheckpointWriter:
    """Each rank keeps and writes only its share of the state, and rank 0 commits when all have."""

    def __init__(
        self,
        pod: Pod,
        engine: Engine,
        gang: Gang,
        lease: Lease,
        exporter: Exporter,
        *,
        step: int,
        horizon: int | None,
    ) -> None:
        self._exporter, self._horizon = exporter, horizon
        self._pod, self._engine, self._gang, self._lease = pod, engine, gang, lease
        self._policy = pod.run.spec.checkpoints
        by_size = sorted(engine.shapes, key=lambda name: engine.shapes[name].numel())
        self._mine = set(by_size[gang.rank :: gang.size])
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None
        self._last_step = self.committed = step
        self._last_save = self._last_check = time.monotonic()

    def has(self, step: int) -> bool:
        return step == self._last_step

    def is_due(self, step: int) -> bool:
        """Clocks differ between ranks, so the gang must vote on the answer."""
        self._look_after_the_thread()
        overdue = time.monotonic() - self._last_save >= 60 * self._policy.every_minutes
        periods = (self._policy.every_steps, self._policy.keep_every)
        return overdue or any(period and step % period == 0 for period in periods)

    def save(
        self,
        step: int,
        recent_losses: list[float],
        *,
        held_out_loss: float | None = None,
        export: bool = False,
    ) -> None:
        """Waits for the upload before, so that there is one at a time."""
        if self.has(step):
            return
        self.wait()
        tensors: Tensors = {}
        weights: Tensors = {}
        for name, part, tensor in self._engine.state():
            if name in self._mine:
                tensors[f"{name}:{part}"] = tensor.to("cpu", copy=True).contiguous()
            if export and part == WEIGHT:
                weights |= self._exporter.share(name, tensor)
        (broken,) = self._gang.any(not all(tensor.isfinite().all() for tensor in tensors.values()))
        if broken:
            raise UserError(f"the weights are not finite after step {step}; lower train.learningRate")
        manifest = CheckpointManifest(
            step=step,
            files=[],
            updates=self._engine.updates,
            loss_scaler=self._engine.loss_scaler,
            recent_losses=recent_losses,
            held_out_loss=held_out_loss,
            horizon=self._horizon,
        )
        self._last_step, self._last_save = step, time.monotonic()
        self._pending = self._thread.submit(self._store, tensors, manifest, weights if export else None)

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _look_after_the_thread(self) -> None:
        """Neither a failed upload nor a lost lease should stay unnoticed until the next save."""
        if self._pending and self._pending.done():
            self.wait()
        idle = self._gang.leads and not self._pending
        if idle and time.monotonic() - self._last_check > _SECONDS_BETWEEN_LEASE_CHECKS:
            self._last_check, self._pending = time.monotonic(), self._thread.submit(self._lease.check)

    def _store(self, tensors: Tensors, manifest: CheckpointManifest, weights: Tensors | None) -> None:
        step, path = manifest.step, f"{self._lease.writer_id}/part-{self._gang.rank:05d}.safetensors"
        local = self._pod.scratch / "checkpoint.safetensors"
        safetensors.torch.save_file(tensors, local)
        tensors.clear()
        self._pod.output.upload(f"{layout.checkpoint(step)}/{path}", local)
        files = self._gang.gather(StoredFile.of(local, path), in_background=True)
        local.unlink()
        if weights is not None:  # First, so that no checkpoint is kept as the best without its export.
            self._exporter.publish(layout.export(step), step, weights)
        if self._gang.leads:
            self._lease.commit(manifest_key(step), manifest.but(files=files))
            self.committed = step
            log.info("Saved step %d", step)
            prune(self._pod.output, self._pod.run.spec, newest=step)
        self._gang.gather(None, in_background=True)
        self.committed = step
