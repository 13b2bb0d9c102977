"""Publishes the trained weights. A manifest follows only files that were read back and found equal."""

import collections
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

from vft.common.errors import ExplainedError
from vft.runs import paths
from vft.runs.manifests import ExportManifest, Recipe, StoredFile
from vft.runs.model_card import with_card
from vft.runs.ownership import Ownership
from vft.runs.run_record import Run
from vft_trainer.engine.engines import Engines
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.model import ModelPlan
from vft_trainer.engine.sharded_state import Snapshot
from vft_trainer.export.card import facts_of, run_name
from vft_trainer.export.header import header_for
from vft_trainer.export.lora_file import (
    TEXT_CONFIG,
    lora_content,
    lora_files,
    text_config,
    trained_adapters,
    with_frozen_adapters,
)
from vft_trainer.export.shards import plan_shards, shard_index
from vft_trainer.export.weights_file import write_weights
from vft_trainer.families import Family
from vft_trainer.families.part import Tensors
from vft_trainer.models.base_weights import BaseWeights
from vft_trainer.models.lora_merging import FrozenLora
from vft_trainer.models.text_encoder import parameter_name, part_of
from vft_trainer.models.weights import Weights
from vft_trainer.outputs.lease import Lease
from vft_trainer.runtime.devices import DTYPES


@dataclass
class Exporter(ABC):
    run: Run
    family: Family
    base: BaseWeights
    engines: Engines
    gang: Gang
    lease: Lease
    scratch: Path

    @property
    def _exported(self) -> dict[str, ModelPlan]:
        plans = {name: model.plan for name, model in self.engines.models.items()}
        return {name: plan for name, plan in plans.items() if plan.kind == "exported"}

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
        if self.gang.is_main and output.present([manifest_key := f"{folder}/{paths.MANIFEST}"]):
            self.lease.check()
            output.delete(manifest_key)  # It must not vouch for files that are about to be replaced.
        files = self._write(folder, step, weights)
        if not self.gang.is_main:
            return
        manifest = ExportManifest(
            step=step,
            files=files,
            run_id=self.run.id,
            recipe=Recipe.of(self.run),
            held_out_loss=held_out_loss,
        )
        manifest, card = with_card(manifest, facts_of(self.run, self.family))
        self._put(folder, paths.MODEL_CARD, card)
        # Listed before the commit checks the lease, so that none of these can be a successor's.
        earlier = {entry.key.removeprefix(f"{folder}/") for entry in output.list(folder)}
        self.lease.commit(f"{folder}/{paths.MANIFEST}", manifest)
        ownership = Ownership(output, self.run)
        for path in earlier - {paths.MANIFEST, *(file.path for file in manifest.files)}:
            if ownership.owns(f"{folder}/{path}"):
                output.delete(f"{folder}/{path}")

    def publish_final(self, step: int, held_out_loss: float | None) -> None:
        """Exports the weights as they are now. All ranks must call this."""
        self.publish(
            paths.FINAL_EXPORT, step, self.engines.snapshot([self.engines.exported_part]), held_out_loss
        )

    @abstractmethod
    def _write(self, folder: str, step: int, weights: Tensors) -> list[StoredFile]:
        """Writes the weights' files. Rank 0 must learn of every rank's."""

    def _header(self, step: int, family: Family) -> dict[str, str]:
        return header_for(run_name(self.run), step, Recipe.of(self.run), family)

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
        names = (stored for model in self._exported for stored in self.engines.stored_names(model).values())
        return snapshot.collect(self.engines.exported_part, dict.fromkeys(names, 0))

    def _write(self, folder: str, step: int, weights: Tensors) -> list[StoredFile]:
        if not self.gang.is_main:
            return []
        files = []
        frozen = self._joined_adapters()
        for model, plan in self._exported.items():
            own = {name: weights[stored] for name, stored in self.engines.stored_names(model).items()}
            base_shapes = self.base.denoisers[plan.base].shapes
            adapters = trained_adapters(own, plan.train.lora)
            if frozen:
                beneath = [(lora.of_module(plan.base).adapters, lora.strength) for lora in frozen]
                adapters = with_frozen_adapters(adapters, beneath, self.run.exported_rank)
            for path, tensors in lora_files(adapters, plan.family, base_shapes).items():
                file = self._put(folder, path, lora_content(path, tensors, self._header(step, plan.family)))
                files.append(self._verify(folder, file, tensors))
        if self.base.text_encoder:
            of_text = (lora.components.get(paths.TEXT_ENCODER) for lora in frozen)
            further = sorted({layer for content in of_text if content for layer in content.adapters})
            config = text_config(self.run.exported_rank, [*part_of(self.family).lora_targets, *further])
            files.append(self._put(folder, TEXT_CONFIG, config))
        return files

    def _joined_adapters(self) -> list[FrozenLora]:
        pairs = zip(self.run.adapters, self.base.adapters, strict=True)
        return [lora for pinned, lora in pairs if not pinned.training_only]


@dataclass(frozen=True)
class _Model:
    """One folder of a full export."""

    folder: str
    base: Weights
    parameters: Mapping[str, str]
    """For each tensor of its files, the name that it has in a snapshot if it is trained."""
    shards: Mapping[str, list[str]]


@dataclass
class FullExporter(Exporter):
    """Exports shards, from all ranks. Their names have the writer's id, as uploads cannot be conditional."""

    def __post_init__(self) -> None:
        self._models = [
            self._planned(plan.base, self.base.denoisers[plan.base], self.engines.prefixes[model].__add__)
            for model, plan in self._exported.items()
        ]
        if self.base.text_encoder:
            self._models.append(self._planned(paths.TEXT_ENCODER, self.base.text_encoder, parameter_name))
        shards = [(model, shard) for model in self._models for shard in model.shards]
        self._mine = shards[self.gang.rank :: self.gang.size]
        self._owners = {
            model.parameters[name]: number % self.gang.size
            for number, (model, shard) in enumerate(shards)
            for name in model.shards[shard]
        }

    def _planned(self, folder: str, base: Weights, parameter_of: Callable[[str], str]) -> _Model:
        """A tensor that is stored under two names stays in one shard, which only one rank writes."""
        parameters = {name: parameter_of(name) for name in base.shapes}
        stored = collections.defaultdict(list)
        for name, parameter in parameters.items():
            stored[parameter].append(name)
        shapes = {parameter: base.shapes[names[0]] for parameter, names in stored.items()}
        plan = plan_shards(shapes, base.stem, at_least=self.gang.size, tag=f"-{self.lease.writer_id[:8]}")
        shards = {
            shard: [name for piece in pieces for name in stored[piece]] for shard, pieces in plan.items()
        }
        return _Model(folder, base, parameters, shards)

    def _own_weights(self, snapshot: Snapshot) -> Tensors:
        dtype = DTYPES[self.run.spec.train.precision]
        return {
            name: weight if name in self.engines.in_fp32 else weight.to(dtype)
            for name, weight in snapshot.collect(self.engines.exported_part, self._owners).items()
        }

    def _write(self, folder: str, step: int, weights: Tensors) -> list[StoredFile]:
        mine = []
        families = {plan.base: plan.family for plan in self._exported.values()}
        local = self.scratch / "shard.safetensors"
        for model, shard in self._mine:
            names = {name: model.parameters[name] for name in model.shards[shard]}
            tensors = {
                name: weights[ours] if ours in weights else model.base.read(name)
                for name, ours in names.items()
            }
            if len(set(names.values())) < len(names):  # safetensors refuses tensors that share memory.
                tensors = {name: tensor.clone() for name, tensor in tensors.items()}
            write_weights(local, tensors, self._header(step, families.get(model.folder, self.family)))
            file = StoredFile.of(local, f"{model.folder}/{shard}")
            self.lease.output.upload(f"{folder}/{file.path}", local)
            local.unlink()
            mine.append(self._verify(folder, file, tensors))
        files = [file for of_a_rank in self.gang.gather(mine, in_background=True) for file in of_a_rank]
        for model in self._models if self.gang.is_main else ():
            size = sum(file.size for file in files if file.path.startswith(f"{model.folder}/"))
            texts = {
                paths.weights_index(model.base.stem): shard_index(model.shards, size),
                "config.json": (model.base.folder / "config.json").read_bytes(),
            }
            files += [self._put(folder, f"{model.folder}/{name}", content) for name, content in texts.items()]
        return files
