"""Saves checkpoints. Training pauses for the copy to host memory; the upload runs behind it."""

import logging
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor

import safetensors.torch
import torch

from vft import layout, runfiles
from vft.errors import ExplainedError, UserError
from vft.runfiles import StoredFile
from vft_trainer.checkpoints.shelf import CheckpointManifest, manifest_key, prune
from vft_trainer.pod import Pod
from vft_trainer.training.engine import Engine
from vft_trainer.training.gang import Gang

log = logging.getLogger(__name__)


class CheckpointWriter:
    """Each rank writes the state of every size-th parameter, and rank 0 commits when all have."""

    def __init__(self, pod: Pod, engine: Engine, gang: Gang, step: int) -> None:
        self._pod, self._engine, self._gang = pod, engine, gang
        self._policy = pod.run.spec.checkpoints
        self._writer_id = gang.gather(uuid.uuid4().hex)[0]
        self._mine = set(list(engine.shapes)[gang.rank :: gang.size])
        self._thread = ThreadPoolExecutor(1)
        self._upload: Future[None] | None = None
        self._last_step, self._last_time = step, time.monotonic()
        self.committed = step

    def is_due(self, step: int) -> bool:
        """Clocks differ between ranks, so the gang must vote on the answer."""
        if self._upload and self._upload.done():
            self.wait()  # A failed upload must not stay unnoticed until the next one.
        every = self._policy.every_steps
        overdue = time.monotonic() - self._last_time >= 60 * self._policy.every_minutes
        return overdue or (every is not None and step % every == 0)

    def save(self, step: int, recent_losses: list[float]) -> None:
        """Does nothing if this step is saved already."""
        if step == self._last_step:
            return
        self.wait()
        tensors = {
            f"{name}:{part}": tensor.to("cpu", copy=True).contiguous()
            for name, part, tensor in self._engine.state()
            if name in self._mine
        }
        (broken,) = self._gang.any(not all(tensor.isfinite().all() for tensor in tensors.values()))
        if broken:
            raise UserError(f"the weights are not finite after step {step}; lower train.learningRate")
        manifest = CheckpointManifest(
            step=step, files=[], updates=self._engine.updates, recent_losses=recent_losses
        )
        self._last_step, self._last_time = step, time.monotonic()
        self._upload = self._thread.submit(self._store, tensors, manifest)

    def wait(self) -> None:
        upload, self._upload = self._upload, None
        if upload:
            upload.result()

    def _store(self, tensors: dict[str, torch.Tensor], manifest: CheckpointManifest) -> None:
        path = f"{self._writer_id}/part-{self._gang.rank:05d}.safetensors"
        local = self._pod.scratch / "checkpoint.safetensors"
        safetensors.torch.save_file(tensors, local)
        tensors.clear()
        self._pod.output.upload(f"{layout.checkpoint(manifest.step)}/{path}", local)
        files = self._gang.gather(StoredFile.of(local, path), in_background=True)
        local.unlink()
        if self._gang.leads:
            self._commit(manifest.but(files=files))
        self._gang.gather(None, in_background=True)
        self.committed = manifest.step

    def _commit(self, manifest: CheckpointManifest) -> None:
        output, key, content = self._pod.output, manifest_key(manifest.step), runfiles.to_json(manifest)
        # A request that is repeated after a lost answer meets its own first try.
        if not output.create(key, content) and output.read(key) != content:
            raise ExplainedError(f"another attempt has saved step {manifest.step}, so this one stops")
        log.info("Saved step %d", manifest.step)
        prune(output, newest=manifest.step, keep_last=self._policy.keep_last)
