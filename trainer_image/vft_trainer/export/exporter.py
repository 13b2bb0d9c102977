"""Publishes the trained weights. A manifest follows only files that were read back and found equal."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from vft import paths
from vft.errors import ExplainedError
from vft.paths import WEIGHTS_INDEX
from vft.runfiles import ExportManifest, Recipe, Run, StoredFile
from vft_trainer.engine.deepspeed_engine import WEIGHT, Engine
from vft_trainer.engine.gang import Gang
from vft_trainer.export.card import model_card
from vft_trainer.export.lora_file import lora_files
from vft_trainer.export.shards import plan_shards, shard_index
from vft_trainer.families.export import ExportFormat
from vft_trainer.families.part import Tensors
from vft_trainer.models.weights import Weights
from vft_trainer.outputs.exports import EXPORT_FILES
from vft_trainer.outputs.lease import Lease
from vft_trainer.runtime.devices import DTYPES


@dataclass
class Exporter(ABC):
    run: Run
    format: ExportFormat
    engine: Engine
    gang: Gang
    lease: Lease
    scratch: Path

    @abstractmethod
    def share(self, name: str, weight: torch.Tensor) -> Tensors:
        """A copy of this trained weight on the host, if this rank is the one to write it."""

    def publish(self, folder: str, step: int, weights: Tensors, held_out_loss: float | None) -> None:
        """Writes an export. All ranks must call this, each with its shares."""
        for name, weight in weights.items():
            if weight.shape != self.engine.shapes[name] or not weight.isfinite().all():
                raise ExplainedError(f"{name} is not whole or not finite, so nothing was exported")
        output = self.lease.output
        files = self._write(folder, weights)
        if not self.gang.is_main:
            return
        files.append(self._put(folder, paths.MODEL_CARD, model_card(self.run, self.format, step).encode()))
        # Listed before the commit checks the lease, so that none of these can be a successor's.
        earlier = {entry.key.removeprefix(f"{folder}/") for entry in output.list(folder)}
        manifest = ExportManifest(
            step=step, files=files, recipe=Recipe.of(self.run), held_out_loss=held_out_loss
        )
        self.lease.commit(f"{folder}/{paths.MANIFEST}", manifest)
        for path in earlier - {paths.MANIFEST, *(file.path for file in files)}:
            if EXPORT_FILES.fullmatch(path):
                output.delete(f"{folder}/{path}")

    def publish_final(self, step: int, held_out_loss: float | None) -> None:
        """Exports the weights as they are now. All ranks must call this."""
        weights: Tensors = {}
        for name, _, weight in self.engine.state((WEIGHT,)):
            weights |= self.share(name, weight)
        self.publish(paths.FINAL_EXPORT, step, weights, held_out_loss)

    @abstractmethod
    def _write(self, folder: str, weights: Tensors) -> list[StoredFile]:
        """Writes the weights' files. Rank 0 must learn of every rank's."""

    def _put(self, folder: str, path: str, content: bytes) -> StoredFile:
        self.lease.create_or_replace(f"{folder}/{path}", content)
        return StoredFile.of_content(content, path)

    def _verify(self, folder: str, file: StoredFile, tensors: Tensors) -> StoredFile:
        key = f"{folder}/{file.path}"
        local = self.scratch / "read-back.safetensors"
        self.lease.output.download(key, local)
        same = StoredFile.of(local, file.path) == file
        stored = safetensors.torch.load_file(local) if same else {}
        local.unlink()
        if stored.keys() != tensors.keys() or not all(
            torch.equal(stored[name], tensors[name]) for name in stored
        ):
            self.lease.check()
            raise ExplainedError(f"{self.lease.output.url(key)} read back different from what was trained")
        return file


class LoraExporter(Exporter):
    """Exports a LoRA. Loaders want fixed names, so rank 0 writes each file in one conditional request."""

    def share(self, name: str, weight: torch.Tensor) -> Tensors:
        return {name: weight.to("cpu", copy=True).contiguous()} if self.gang.is_main else {}

    def _write(self, folder: str, weights: Tensors) -> list[StoredFile]:
        if not self.gang.is_main:
            return []
        return [
            self._verify(
                folder, self._put(folder, path, safetensors.torch.save(tensors, {"format": "pt"})), tensors
            )
            for path, tensors in lora_files(weights, self.run.spec.train.lora, self.format).items()
        ]


@dataclass
class FullExporter(Exporter):
    """Exports shards, from all ranks. Their names have the writer's id, as uploads cannot be conditional."""

    base: Weights

    def __post_init__(self) -> None:
        tag = f"-{self.lease.writer_id[:8]}"
        self._shards = plan_shards(self.base.shapes, at_least=self.gang.size, tag=tag)
        self._mine = list(self._shards)[self.gang.rank :: self.gang.size]
        self._my_names = {name for shard in self._mine for name in self._shards[shard]}

    def share(self, name: str, weight: torch.Tensor) -> Tensors:
        if name not in self._my_names:
            return {}
        dtype = torch.float32 if name in self.engine.in_fp32 else DTYPES[self.run.spec.train.precision]
        return {name: weight.to("cpu", dtype, copy=True).contiguous()}

    def _write(self, folder: str, weights: Tensors) -> list[StoredFile]:
        mine = []
        inner = self.format.denoiser_folder
        local = self.scratch / "shard.safetensors"
        for shard in self._mine:
            tensors = {
                name: weights[name] if name in weights else self.base.read(name)
                for name in self._shards[shard]
            }
            safetensors.torch.save_file(tensors, local, {"format": "pt"})
            file = StoredFile.of(local, f"{inner}/{shard}")
            self.lease.output.upload(f"{folder}/{file.path}", local)
            local.unlink()
            mine.append(self._verify(folder, file, tensors))
        files = [file for each in self.gang.gather(mine, in_background=True) for file in each]
        if self.gang.is_main:
            files.append(
                self._put(
                    folder, f"{inner}/{WEIGHTS_INDEX}", shard_index(self._shards, sum(f.size for f in files))
                )
            )
            files.append(
                self._put(folder, f"{inner}/config.json", (self.base.folder / "config.json").read_bytes())
            )
        return files
