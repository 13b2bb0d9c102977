"""Publishes the trained weights. A manifest follows only files that were read back and found equal."""

from abc import ABC, abstractmethod

import safetensors.torch
import torch

from vft import paths
from vft.errors import ExplainedError
from vft.paths import WEIGHTS_INDEX
from vft.runfiles import ExportManifest, Recipe, StoredFile
from vft_trainer.checkpoints.lease import Lease
from vft_trainer.checkpoints.shelf import EXPORT_FILES
from vft_trainer.devices import DTYPES
from vft_trainer.export.card import model_card
from vft_trainer.export.lora_file import lora_files
from vft_trainer.export.shards import plan_shards, shard_index
from vft_trainer.families import family_of
from vft_trainer.families.base import Tensors
from vft_trainer.models.weights import Weights
from vft_trainer.pod import Pod
from vft_trainer.training.engine import Engine
from vft_trainer.training.gang import Gang


class Exporter(ABC):
    def __init__(self, pod: Pod, engine: Engine, gang: Gang, lease: Lease) -> None:
        self._pod, self._engine, self._gang, self._lease = pod, engine, gang, lease
        self._family = family_of(pod.run.model)

    @abstractmethod
    def share(self, name: str, weight: torch.Tensor) -> Tensors:
        """A copy of this trained weight on the host, if this rank is the one to write it."""

    def publish(self, folder: str, step: int, weights: Tensors, held_out_loss: float | None) -> None:
        """All ranks must call this, each with its shares."""
        for name, weight in weights.items():
            if weight.shape != self._engine.shapes[name] or not weight.isfinite().all():
                raise ExplainedError(f"{name} is not whole or not finite, so nothing was exported")
        output, run = self._pod.output, self._pod.run
        files = self._write(folder, weights)
        if not self._gang.leads:
            return
        files.append(self._put(folder, paths.MODEL_CARD, model_card(run, self._family, step).encode()))
        # Listed before the commit checks the lease, so that none of these can be a successor's.
        earlier = {entry.key.removeprefix(f"{folder}/") for entry in output.list(folder)}
        manifest = ExportManifest(step=step, files=files, recipe=Recipe.of(run), held_out_loss=held_out_loss)
        self._lease.commit(f"{folder}/{paths.MANIFEST}", manifest)
        for path in earlier - {paths.MANIFEST, *(file.path for file in files)}:
            if EXPORT_FILES.fullmatch(path):
                output.delete(f"{folder}/{path}")

    @abstractmethod
    def _write(self, folder: str, weights: Tensors) -> list[StoredFile]:
        """Rank 0 must learn of every rank's files."""

    def _put(self, folder: str, path: str, content: bytes) -> StoredFile:
        self._lease.create_or_replace(f"{folder}/{path}", content)
        return StoredFile.of_content(content, path)

    def _verify(self, folder: str, file: StoredFile, tensors: Tensors) -> StoredFile:
        key, local = f"{folder}/{file.path}", self._pod.scratch / "read-back.safetensors"
        self._pod.output.download(key, local)
        same = StoredFile.of(local, file.path) == file
        stored = safetensors.torch.load_file(local) if same else {}
        local.unlink()
        if stored.keys() != tensors.keys() or not all(
            torch.equal(stored[name], tensors[name]) for name in stored
        ):
            self._lease.check()
            raise ExplainedError(f"{self._pod.output.url(key)} read back different from what was trained")
        return file


class LoraExporter(Exporter):
    """Loaders want fixed names, so rank 0 writes each file in one conditional request."""

    def share(self, name: str, weight: torch.Tensor) -> Tensors:
        return {name: weight.to("cpu", copy=True).contiguous()} if self._gang.leads else {}

    def _write(self, folder: str, weights: Tensors) -> list[StoredFile]:
        if not self._gang.leads:
            return []
        return [
            self._verify(
                folder, self._put(folder, path, safetensors.torch.save(tensors, {"format": "pt"})), tensors
            )
            for path, tensors in lora_files(weights, self._pod.run.spec.train.lora, self._family).items()
        ]


class FullExporter(Exporter):
    """The ranks share the shards. Their names have the writer's in them, as uploads cannot be conditional."""

    def __init__(self, pod: Pod, engine: Engine, gang: Gang, lease: Lease, base: Weights) -> None:
        super().__init__(pod, engine, gang, lease)
        self._base, self._shards = (
            base,
            plan_shards(base.shapes, at_least=gang.size, tag=f"-{lease.writer_id[:8]}"),
        )
        self._mine = list(self._shards)[gang.rank :: gang.size]
        self._my_names = {name for shard in self._mine for name in self._shards[shard]}

    def share(self, name: str, weight: torch.Tensor) -> Tensors:
        if name not in self._my_names:
            return {}
        dtype = torch.float32 if name in self._engine.in_fp32 else DTYPES[self._pod.run.spec.train.precision]
        return {name: weight.to("cpu", dtype, copy=True).contiguous()}

    def _write(self, folder: str, weights: Tensors) -> list[StoredFile]:
        mine, inner, local = [], self._family.denoiser, self._pod.scratch / "shard.safetensors"
        for shard in self._mine:
            tensors = {
                name: weights[name] if name in weights else self._base.read(name)
                for name in self._shards[shard]
            }
            safetensors.torch.save_file(tensors, local, {"format": "pt"})
            file = StoredFile.of(local, f"{inner}/{shard}")
            self._pod.output.upload(f"{folder}/{file.path}", local)
            local.unlink()
            mine.append(self._verify(folder, file, tensors))
        files = [file for each in self._gang.gather(mine, in_background=True) for file in each]
        if self._gang.leads:
            files.append(
                self._put(
                    folder, f"{inner}/{WEIGHTS_INDEX}", shard_index(self._shards, sum(f.size for f in files))
                )
            )
            files.append(
                self._put(folder, f"{inner}/config.json", (self._base.folder / "config.json").read_bytes())
            )
        return files
