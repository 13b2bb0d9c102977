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
from vft_trainer.engine.deepspeed_engine import Engine
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.sharded_state import WEIGHT, Snapshot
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
    def _own_weights(self, snapshot: Snapshot) -> Tensors:
        """The trained weights that this rank is to write. All ranks must call this."""

    def publish(self, folder: str, step: int, snapshot: Snapshot, held_out_loss: float | None) -> None:
        """Writes an export. All ranks must call this."""
        weights = self._own_weights(snapshot)
        for name, weight in weights.items():
            if not weight.isfinite().all():
                raise ExplainedError(f"{name} is not finite, so nothing was exported")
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
        self.publish(paths.FINAL_EXPORT, step, self.engine.state.snapshot([WEIGHT]), held_out_loss)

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

    def _own_weights(self, snapshot: Snapshot) -> Tensors:
        return snapshot.collect(WEIGHT, dict.fromkeys(snapshot.shapes, 0))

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
        self._owners = {
            name: number % self.gang.size
            for number, names in enumerate(self._shards.values())
            for name in names
        }

    def _own_weights(self, snapshot: Snapshot) -> Tensors:
        dtype = DTYPES[self.run.spec.train.precision]
        return {
            name: weight if name in self.engine.in_fp32 else weight.to(dtype)
            for name, weight in snapshot.collect(WEIGHT, self._owners).items()
        }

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
