"""The LoRAs that `vft convert` is given, and the one model that they must all be for."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vft.common.errors import UserError
from vft.runs import paths
from vft.runs.export_names import short_name
from vft.runs.manifests import ExportManifest, Recipe
from vft.runs.pinned_model import JoinedAdapter, PinnedModel
from vft.spec.model import Expert, Model
from vft.store import OpenStore, absolute, open_store
from vft_trainer.export.base_model import usual_recipe
from vft_trainer.export.local_export import LocalExport
from vft_trainer.families import Family, family_of
from vft_trainer.models.lora_folder import LoraFolder, noise_of
from vft_trainer.models.lora_pairs import noise_by_name, noise_by_timesteps
from vft_trainer.models.lora_reader import Adapter, read_lora
from vft_trainer.models.pin import pin
from vft_trainer.models.sources import HubSource, Source, StoredSource, is_hub_id
from vft_trainer.models.students import student_sigmas

log = logging.getLogger(__name__)

_EXPERTS: dict[str, Expert] = {
    paths.for_expert(file, folder): expert
    for file in (paths.LORA_WEIGHTS, paths.COMFYUI_LORA)
    for folder, expert in dict[str, Expert](transformer="highNoise", transformer_2="lowNoise").items()
}
"""The expert of each file in the export of a run that trains both."""


@dataclass(frozen=True)
class GivenLora:
    path: Path
    strength: float
    manifest: ExportManifest | None
    """The manifest of the export that it is, or is a file of. Someone else's LoRA has none."""
    expert: Expert | None
    """The expert that its manifest says it is for."""

    @classmethod
    def at(cls, path: Path, strength: float) -> "GivenLora":
        if not path.exists():
            raise UserError(f"{path} does not exist; name a LoRA's file, or an export's folder")
        export = LocalExport.find(path if path.is_dir() else path.parent)
        if export is None or (path.is_file() and not export.lists(path)):
            return cls(path, strength, None, None)
        manifest = export.manifest
        if not manifest.recipe.lora_rank:
            raise UserError(f"{path} has full weights, and only a LoRA can be converted")
        if path.is_dir():
            export.verify()
        expert = _EXPERTS.get(manifest.usual_path(path.name)) if path.is_file() else None
        return cls(path, strength, manifest, expert or manifest.recipe.model.expert)

    @property
    def description(self) -> str:
        """What a card or a header calls it. That has no address."""
        card = self.manifest and self.manifest.card
        name = card.name if card else short_name(absolute(str(self.path)))
        step = f" step {self.manifest.step}" if self.manifest and self.manifest.step else ""
        return f"{name}{step} at strength {self.strength:g}"

    @property
    def has_copied_footage(self) -> bool:
        return bool(self.manifest and self.manifest.card and self.manifest.card.has_copied_footage)

    @property
    def joined_adapters(self) -> list[JoinedAdapter]:
        """The frozen LoRAs that its run joined into it, at the strengths that they have in the result."""
        joined = self.manifest.recipe.joined_adapters if self.manifest else None
        return [adapter.times(self.strength) for adapter in joined or []]

    def read(self, family: Family) -> dict[str, Adapter]:
        """Some families have the same layers, so another family's LoRA is refused only if it must be."""
        try:
            return read_lora(str(self.path), family, open_store, with_text_encoder=True)
        except UserError as error:
            card = self.manifest and self.manifest.card
            if card and card.family != family.name:
                raise UserError(f"{self.path} is for {card.family}, not for {family.name}") from error
            raise

    def trigger_words(self, family: Family) -> list[str] | None:
        """Its manifest's words, or else its header's. None if neither says."""
        if self.manifest:
            return self.manifest.recipe.trigger_words
        phrase = self._header(family).get("modelspec.trigger_phrase")
        return [" ".join(phrase.split())] if phrase and phrase.strip() else None

    def refuse_the_other_expert(self, family: Family) -> None:
        """Raises if someone else's file says, by its header or its name, that it is for the other expert."""
        if self.manifest or self.path.is_dir() or len(family.experts) > 1 or not (noise := noise_of(family)):
            return
        name = self.path.name
        stated = noise_by_timesteps(self._header(family)) or noise_by_name([name]).get(name, noise)
        if stated != noise:
            raise UserError(
                f"{self.path} seems to be for the {stated}-noise expert, and the result would be for the"
                f" {noise}-noise one; give --expert to join it all the same"
            )

    def _header(self, family: Family) -> dict[str, str]:
        place, named = (self.path, None) if self.path.is_dir() else (self.path.parent, self.path.name)
        folder = LoraFolder(open_store(str(place)), str(self.path), named=named)
        return folder.header(folder.file_for(family)[0])[1]


def common_model(
    loras: Sequence[GivenLora], base: str | None, expert: Expert | None, stores: OpenStore, scratch: Path
) -> tuple[Recipe, Family]:
    """The recipe of the first export among the LoRAs, or else the base's defaults. It reads no weights."""
    expert = _common_expert(loras, expert)
    sigmas = _common_sigmas(loras, expert)
    recipes = [lora.manifest.recipe for lora in loras if lora.manifest]
    if not recipes:
        if not base:
            raise UserError(f"no {paths.MANIFEST} lists {loras[0].path} and names its model; give --base")
        model = Model(source=base, expert=expert)
        pinned = _pinned(model, None, stores, scratch)
        return _on_base(usual_recipe(model, pinned).but(sigmas=sigmas), base, pinned), family_of(pinned)
    recipe = _without_guidance_if_any_is(recipes[0].but(sigmas=sigmas), loras)
    in_context = (other.model for other in recipes if other.model.task == "videoToVideo")
    if len({model.reference_downscale or 1 for model in in_context}) > 1:
        raise UserError("the LoRAs have different model.referenceDownscale, so none would suit the result")
    if len({other.model.task for other in recipes}) > 1:
        log.warning("Warning: the LoRAs are for different tasks, and the result is for %s", recipe.model.task)
    if len({(other.model.source, other.commit, other.model.denoiser) for other in recipes}) > 1:
        log.warning("Warning: the LoRAs were trained on different bases, and the result is for the first's")
    if expert != recipe.model.expert:  # A mirror is pinned for its run's experts.
        recipe = recipe.but(model=recipe.model.but(expert=expert), mirror=None)
    if recipe.mirror and not base:
        pinned = recipe.mirror.model
    else:
        # Weights in place of the denoiser have its layers, so they need not be at hand.
        model = recipe.base(base, recipe.model.denoiser)
        pinned = _pinned(model, recipe.subfolders, stores, scratch)
    family = family_of(pinned.but(has_plain_captions=recipe.has_plain_captions))
    return _on_base(recipe, base, pinned) if base else recipe, family


def _without_guidance_if_any_is(recipe: Recipe, loras: Sequence[GivenLora]) -> Recipe:
    """A LoRA that was trained to need no guidance keeps that, wherever it stands among those of its base."""
    for other in (lora.manifest.recipe for lora in loras if lora.manifest and lora.strength > 0):
        if other.distilled_base and not recipe.distilled_base and other.model.source == recipe.model.source:
            recipe = recipe.but(distilled_base=other.distilled_base)
            return recipe.but(omitted_adjustments=other.omitted_adjustments)
    return recipe


def _common_sigmas(loras: Sequence[GivenLora], expert: Expert | None) -> list[float] | None:
    """What is joined with a distilled student must be sampled as that is."""
    students = [
        (lora.path, sigmas)
        for lora in loras
        if lora.strength > 0 and (sigmas := student_sigmas(str(lora.path), open_store))
    ]
    if students and expert not in {None, "both"}:
        raise UserError(
            f"{students[0][0]} is distilled, and its few steps need both experts' LoRAs; convert its whole"
            " folder, without --expert"
        )
    for (one, its_sigmas), (other, other_sigmas) in itertools.pairwise(students):
        if its_sigmas != other_sigmas:
            raise UserError(
                f"{one} is distilled for the noise levels {its_sigmas}, and {other} for {other_sigmas}, so"
                " none would suit the result; leave one of them out"
            )
    return students[0][1] if students else None


def _common_expert(loras: Sequence[GivenLora], chosen: Expert | None) -> Expert | None:
    """Both experts have the same layers, so nothing else would notice a LoRA that is for the other."""
    expert = chosen or next((lora.expert for lora in loras if lora.expert), None)
    for lora in loras:
        if lora.expert not in (None, expert) and not (chosen and lora.expert == "both"):
            raise UserError(
                f"{lora.path} is for the expert {lora.expert}, and the result would be for {expert}; convert"
                " one expert's LoRAs at a time, and choose among a pair with --expert"
            )
    return expert


def _pinned(model: Model, subfolders: dict[str, str] | None, stores: OpenStore, scratch: Path) -> PinnedModel:
    if is_hub_id(model.source):
        source: Source = HubSource.at_revision(model, scratch, patient=False)
    else:
        source = StoredSource(stores(model.source), hashed=False)
    return pin(source, model, subfolders)


def _on_base(recipe: Recipe, base: str, pinned: PinnedModel) -> Recipe:
    """The recipe for the base that the user has named. Any weights in place of its denoiser stay."""
    of_denoiser = [file for file in recipe.base_files or [] if file.location]
    return recipe.but(
        model=recipe.model.but(source=base if pinned.commit else absolute(base), revision=None),
        commit=pinned.commit,
        mirror=None,
        base_files=[*pinned.unpinned_files, *of_denoiser],
        withheld=[field for field in recipe.withheld if field != "source"],
    )
