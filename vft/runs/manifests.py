"""The manifests of a run's checkpoints, exports and samples: the files that each has, and how to use them."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from vft.common.errors import UserError
from vft.common.records import Record, Versioned
from vft.runs import migration, paths
from vft.runs.card_facts import CardFacts
from vft.runs.distilled_base import DistilledBase
from vft.runs.export_names import check_name, named_path, short_name
from vft.runs.pinned_model import JoinedAdapter, ModelFile, PinnedModel
from vft.runs.record_files import Damaged, RelativePath
from vft.runs.run_record import Run
from vft.spec import Bucket, Precision
from vft.spec.model import AddressingStyle, Model
from vft.spec.rendering import Prompt, Rendering
from vft.spec.trigger import trigger_words
from vft.store import Store, absolute
from vft.store.base import sha256_of

GALLERY = "gallery"
"""The folder, in a fetched or published export, of the samples that its card shows."""

MERGE_MANIFEST = "merged.json"
"""What `vft merge` writes into each component's folder, since the folder around those may be the user's."""

COMFYUI_STEM = Path(paths.COMFYUI_LORA).stem
_SECOND_EXPERT = "transformer_2"


class StoredFile(Record):
    path: RelativePath
    size: int
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

    @classmethod
    def of(cls, local: Path, path: str) -> "StoredFile":
        return cls(path=path, size=local.stat().st_size, sha256=sha256_of(local))

    @classmethod
    def of_content(cls, content: bytes, path: str) -> "StoredFile":
        return cls(path=path, size=len(content), sha256=hashlib.sha256(content).hexdigest())

    def read(self, store: Store, folder: str) -> bytes:
        content = store.read(f"{folder}/{self.path}")
        if self.of_content(content, self.path) != self:
            raise self.mismatch(store, folder)
        return content

    def fetch(self, store: Store, folder: str, target: Path) -> None:
        store.download(f"{folder}/{self.path}", target)
        self.verify(store, folder, target)

    def verify(self, store: Store, folder: str, copy: Path) -> None:
        """Deletes a copy that was downloaded from there, and raises, unless it has this file's content."""
        if sha256_of(copy) != self.sha256:
            copy.unlink()
            raise self.mismatch(store, folder)

    def mismatch(self, store: Store, folder: str) -> Damaged:
        return Damaged(f"{store.url(f'{folder}/{self.path}')} does not match the checksum in its manifest")


class Manifest(Versioned):
    """The list of a checkpoint's or an export's files. It is written last, and commits them."""

    step: int
    files: list[StoredFile]
    run_id: str | None = None
    """The `id` of the run that wrote it, which tells whose it is in a folder that is linked."""


class OptimizerState(Record):
    """What an optimizer keeps besides its values for each weight."""

    updates: int
    """The optimizer's own count of its steps."""
    optimizer_scalars: dict[str, float] = {}
    """Such as Prodigy's step size."""
    loss_scaler: dict[str, float] | None = None
    ema_updates: int | None = None
    """How many steps the moving average has in it, if there is one."""


class CheckpointManifest(OptimizerState, Manifest):
    """Describes a checkpoint. Its own optimizer state is that of the first model that the run trains."""

    second_expert: OptimizerState | None = None
    other_models: dict[str, OptimizerState] | None = None
    """The optimizers of any further models, by their names."""
    recent_losses: list[float]
    held_out_loss: float | None = None
    horizon: int | None = None
    """The step at which the learning rate's present decay ends."""
    decay_start: int = 0
    """The last step that has the full rate, if that decay is not the run's first."""
    scheduled: bool
    """False for a save on the way out, which has neither a held-out loss nor an export."""
    metrics: StoredFile
    """The file with the metrics of every step so far."""

    @staticmethod
    def fields_for(states: Mapping[str, OptimizerState]) -> dict[str, Any]:
        """The fields that store the optimizers of the models of these names."""
        first, *_ = states.values()
        others = dict(list(states.items())[1:])
        return dict(first) | {
            "second_expert": others.pop(_SECOND_EXPERT, None),
            "other_models": others or None,
        }

    def optimizer_states(self, models: Iterable[str]) -> dict[str, OptimizerState]:
        first, *_ = models
        second = {_SECOND_EXPERT: self.second_expert} if self.second_expert else {}
        return {first: self, **second, **(self.other_models or {})}


class Mirror(Record):
    """Where a run keeps its copy of a Hub model."""

    cache: str
    region: str | None = None
    addressing_style: AddressingStyle | None = None
    model: PinnedModel

    @classmethod
    def of(cls, run: Run) -> "Mirror | None":
        storage = run.spec.storage
        details: dict[str, Any] = {"region": storage.region, "addressing_style": storage.addressing_style}
        return cls(cache=absolute(storage.cache), model=run.model, **details) if run.model.commit else None


class Recipe(Record):
    """What it takes to use an export, wherever it has been copied to."""

    model: Model
    has_plain_captions: bool = False
    """Whether prompts must be encoded without the `variant` that the family's text encoder has."""
    subfolders: dict[str, str] = {}
    """The base's folder for each component that was not loaded from the folder of its own name."""
    omitted_adjustments: list[str] = []
    """The names of the family's adjustments to the stock pipeline that it was trained without."""
    distilled_base: DistilledBase | None = None
    """Set if the base is distilled, and was trained in a way that keeps it so."""
    commit: str | None = None
    mirror: Mirror | None = None
    base_files: list[ModelFile] | None = None
    """The files of the base that no `commit` pins, as they were trained on. Unset if that is not known."""
    lora_rank: int | None = None
    """Unset for full weights."""
    joined_adapters: list[JoinedAdapter] | None = None
    """The frozen LoRAs that are part of the weights. `model` names none, since they are not needed again."""
    has_text_encoder: bool = False
    precision: Precision
    vae_precision: Precision
    vae_tiled: bool = False
    """Whether the VAE encoded this bucket in tiles."""
    bucket: Bucket
    fps: float
    text_tokens: int
    trigger_words: list[str] | None = None
    """The distinct trigger words of the run's sets. Unset if they are not known."""
    sigmas: list[float] | None = None
    """For a distilled student, which needs no guidance: the noise levels of its Euler steps, from 1 down."""
    withheld: list[Literal["source", "denoiser"]] = []
    """The fields of `model` that have only a name, since their addresses were left out in publishing."""

    @classmethod
    def of(cls, run: Run) -> "Recipe":
        model = run.spec.model
        data = run.spec.data
        train = run.spec.train
        source = model.source if run.model.commit else absolute(model.source)
        denoiser = model.denoiser and absolute(model.denoiser)
        return cls(
            model=model.but(
                source=source, denoiser=denoiser, task=run.model.task, adapters=None, secret_name=None
            ),
            has_plain_captions=run.model.has_plain_captions,
            subfolders=run.model.subfolders,
            omitted_adjustments=run.distilled_base.omitted_adjustments if run.distilled_base else [],
            distilled_base=run.distilled_base,
            has_text_encoder=train.text_encoder is not None,
            commit=run.model.commit,
            mirror=Mirror.of(run),
            base_files=run.model.unpinned_files,
            lora_rank=run.exported_rank if train.mode == "lora" else None,
            joined_adapters=[part for adapter in run.exported_adapters for part in adapter.joined] or None,
            precision=train.precision,
            vae_precision=data.vae_precision,
            vae_tiled=data.buckets[0] in run.scheme().tiled_buckets,
            bucket=data.buckets[0],
            fps=data.fps,
            text_tokens=data.text_tokens,
            trigger_words=trigger_words(data),
            sigmas=train.distillation.sigmas if train.distillation else None,
        )

    @property
    def all_trigger_words(self) -> list[str]:
        """The run's own trigger words, and then those of the LoRAs that are joined in."""
        joined = (word for adapter in self.joined_adapters or [] for word in adapter.trigger_words)
        return list(dict.fromkeys([*(self.trigger_words or []), *joined]))

    @property
    def words_for_prompts(self) -> list[str] | None:
        """The run's own trigger words. A run without any has those of the LoRAs that are joined in."""
        return self.trigger_words or self.all_trigger_words or self.trigger_words

    def completed_from(self, run: Run | None) -> "Recipe":
        """With what an older export does not record, and its run or its mirror does."""
        mirror = self.mirror or (Mirror.of(run) if run else None)
        model = run.model if run else mirror and mirror.model
        words = trigger_words(run.spec.data) if run else self.trigger_words
        if self.base_files is None and model:
            return self.but(mirror=mirror, trigger_words=words, base_files=model.unpinned_files)
        return self.but(mirror=mirror, trigger_words=words)

    def base(self, copy: str | None = None, denoiser: str | None = None) -> Model:
        """The very model that was trained, or a `copy` of it elsewhere, with any other `denoiser`."""
        if "source" in self.withheld and not copy:
            raise _withheld(f"its base, {self.model.source}", "--base")
        if "denoiser" in self.withheld and not denoiser:
            raise _withheld(f"the weights that it was trained on, {self.model.denoiser}", "--denoiser")
        return self.model.but(
            source=copy or self.model.source,
            revision=None if copy else self.commit,
            denoiser=denoiser or self.model.denoiser,
        )

    def without_addresses(self) -> "Recipe":
        """The recipe for strangers. Of the places that it names, only a model on the Hub stays."""
        model = self.model
        withheld: list[Literal["source", "denoiser"]] = []
        if not self.commit:
            model = model.but(source=short_name(model.source))
            withheld.append("source")
        if model.denoiser:
            model = model.but(denoiser=short_name(model.denoiser))
            withheld.append("denoiser")
        return self.but(model=model.but(secret_name=None), withheld=withheld, mirror=None, base_files=[])


def _withheld(what: str, option: str) -> UserError:
    return UserError(f"this export was published without the address of {what}; name your copy with {option}")


class ExportManifest(Manifest):
    format_version: int = 2
    recipe: Recipe
    held_out_loss: float | None = None
    renamed: dict[RelativePath, RelativePath] | None = None
    """The path of each file that has been given another name, by its usual path."""
    card: CardFacts | None = None

    @staticmethod
    def migrated(stored: dict[str, Any]) -> dict[str, Any]:
        return migration.export_manifest(stored)

    def has(self, path: str) -> bool:
        return any(file.path == path for file in self.files)

    def path_of(self, usual: str) -> str:
        """Where this export has the file that a run's own exports have at `usual`."""
        return (self.renamed or {}).get(usual, usual)

    def usual_path(self, path: str) -> str:
        """Where a run's own exports have the file that this one has at `path`."""
        return next((usual for usual, own in (self.renamed or {}).items() if own == path), path)

    @property
    def comfyui_files(self) -> list[StoredFile]:
        return [file for file in self.files if self.usual_path(file.path).startswith(COMFYUI_STEM)]

    @property
    def loaded_files(self) -> list[StoredFile]:
        """The files that diffusers loads."""
        for_others = (paths.MODEL_CARD, f"{GALLERY}/", COMFYUI_STEM)
        return [file for file in self.files if not self.usual_path(file.path).startswith(for_others)]

    def named(self, name: str) -> "ExportManifest":
        """The manifest with its LoRA's files called by this name. Its card must then be made again."""
        check_name(name)
        if not self.recipe.lora_rank:
            raise UserError("full weights must keep the names by which diffusers finds them; name the folder")
        usual = [self.usual_path(file.path) for file in self.files]
        files = [file.but(path=named_path(path, name)) for path, file in zip(usual, self.files, strict=True)]
        renamed = {path: file.path for path, file in zip(usual, files, strict=True) if file.path != path}
        return self.but(files=files, renamed=renamed)


class RenderedSample(Record):
    """One sample: either a file and its preview, or a problem."""

    prompt: Prompt
    """Its seed and its strength are set."""
    key: str | None = None
    """A digest of all that made it. Unset if only its prompt and its manifest's `rendering` are known."""
    file: StoredFile | None = None
    preview: StoredFile | None = None
    problem: str | None = None


class SamplesManifest(Versioned):
    format_version: int = 2
    step: int
    rendering: Rendering
    samples: list[RenderedSample]

    @staticmethod
    def migrated(stored: dict[str, Any]) -> dict[str, Any]:
        return migration.samples_manifest(stored)
