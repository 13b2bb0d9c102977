"""`vft convert`: joins LoRAs, lowers their rank or precision, and writes the result as an export."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vft.common.errors import UserError, explaining_os_errors
from vft.runs import paths, record_files
from vft.runs.card_facts import CardFacts
from vft.runs.export_names import short_name
from vft.runs.manifests import ExportManifest, Recipe, StoredFile
from vft.runs.model_card import with_card
from vft.spec import Precision, Storage
from vft.spec.model import Expert
from vft.store import absolute, open_store
from vft_trainer.export.card import usage_of
from vft_trainer.export.conversion import LayerError, converted, layer_errors, relative_error
from vft_trainer.export.conversion_inputs import GivenLora, common_model
from vft_trainer.export.header import header_for
from vft_trainer.export.lora_file import TEXT_CONFIG, lora_content, lora_files, text_config
from vft_trainer.families import Family
from vft_trainer.models import text_encoder
from vft_trainer.models.adapter_algebra import joined, without_unused_ranks
from vft_trainer.models.denoiser import build_stock
from vft_trainer.models.lora_contents import contents_of_export, refuse_hidden_repeats
from vft_trainer.models.lora_reader import Adapter, linear_shapes
from vft_trainer.runtime.devices import DTYPES

_Lora = Mapping[str, Adapter]


@dataclass(frozen=True)
class ComponentError:
    """How far one model's converted LoRA is from the exact sum of the given ones, relative to that sum."""

    component: str
    error: float
    worst_layer: str
    worst_error: float


@dataclass(frozen=True)
class Conversion:
    files: list[Path]
    rank: int
    error: float
    """The relative error, in Frobenius norm, of all that the LoRA adds to the weights."""
    components: list[ComponentError]


def run(
    loras: Sequence[tuple[Path, float]],
    folder: Path,
    *,
    rank: int | None,
    precision: Precision,
    name: str | None,
    base: str | None,
    expert: Expert | None,
    endpoint: str | None,
) -> Conversion:
    """`loras` are paths with their strengths. With a `name`, the files are called by it."""
    given = [GivenLora.at(path, strength) for path, strength in loras]
    stores = partial(open_store, storage=Storage(output="-", endpoint=endpoint), patient=False)
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        recipe, family = common_model(given, base, expert, stores, Path(scratch))
    if expert is None:
        for lora in given:
            lora.refuse_the_other_expert(family)
    refuse_hidden_repeats(
        {
            str(lora.path): contents_of_export(str(lora.path), family.experts, open_store, lora.strength)
            for lora in given
        }
    )
    exact = [_sum_of(given, denoiser) for denoiser in family.experts]
    present = max(len(adapter.down) for lora in exact for adapter in lora.values())
    if not present:
        raise UserError("these LoRAs add nothing to any weight at these strengths")
    rank = min(rank or present, present)
    results = [converted(lora, rank, DTYPES[precision]) for lora in exact]
    errors = _errors_by_component(family, exact, results)
    error = relative_error(*(layer for layers in errors.values() for layer in layers.values()))

    recipe = recipe.but(
        lora_rank=rank,
        joined_adapters=[adapter for lora in given for adapter in lora.joined_adapters] or None,
        has_text_encoder=paths.TEXT_ENCODER in errors,
        trigger_words=_trigger_words(given, family),
    )
    facts = CardFacts(
        name=name or short_name(absolute(str(folder))),
        family=family.name,
        usage=usage_of(recipe, family),
        converted_from=[lora.description for lora in given],
        conversion_error=error,
        converted_from_a_copier=any(lora.has_copied_footage for lora in given),
    )
    step = given[0].manifest.step if len(given) == 1 and given[0].manifest else 0
    contents = _contents(results, recipe, family, facts, step)
    files = [StoredFile.of_content(content, path) for path, content in contents.items()]
    manifest = ExportManifest(step=step, files=files, recipe=recipe)
    manifest, contents[paths.MODEL_CARD] = with_card(manifest.named(name) if name else manifest, facts)
    contents[paths.MANIFEST] = record_files.to_json(manifest)
    _create({folder / manifest.path_of(path): content for path, content in contents.items()})
    return Conversion(
        files=[folder / file.path for file in manifest.files],
        rank=rank,
        error=error,
        components=[_summary(component, layers) for component, layers in errors.items()],
    )


def _sum_of(given: Sequence[GivenLora], family: Family) -> _Lora:
    """The exact sum of the LoRAs for one denoiser, with any adapters of the text encoder."""
    loras = []
    for lora in given:
        adapters = lora.read(family)
        for layer, adapter in adapters.items():
            if not (adapter.down.isfinite().all() and adapter.up.isfinite().all()):
                raise UserError(f"{lora.path} has values that are not finite, in {layer}")
        if all(layer.startswith(text_encoder.PREFIX) for layer in adapters):
            raise UserError(f"{lora.path} has nothing for the denoiser; name the whole export's folder")
        loras.append((adapters, lora.strength))
    return {layer: without_unused_ranks(adapter) for layer, adapter in joined(loras).items()}


def _errors_by_component(
    family: Family, exact: Sequence[_Lora], results: Sequence[_Lora]
) -> dict[str, dict[str, LayerError]]:
    errors: dict[str, dict[str, LayerError]] = {}
    for denoiser, original, result in zip(family.config.trained_folders, exact, results, strict=True):
        for layer, error in layer_errors(original, result).items():
            component = paths.TEXT_ENCODER if layer.startswith(text_encoder.PREFIX) else denoiser
            errors.setdefault(component, {})[layer.removeprefix(text_encoder.PREFIX)] = error
    return errors


def _summary(component: str, layers: Mapping[str, LayerError]) -> ComponentError:
    worst = max(layers, key=lambda layer: relative_error(layers[layer]))
    return ComponentError(component, relative_error(*layers.values()), worst, relative_error(layers[worst]))


def _trigger_words(given: Sequence[GivenLora], family: Family) -> list[str] | None:
    known = [words for lora in given if (words := lora.trigger_words(family)) is not None]
    return list(dict.fromkeys(word for words in known for word in words)) if known else None


def _contents(
    loras: Sequence[_Lora], recipe: Recipe, family: Family, facts: CardFacts, step: int
) -> dict[str, bytes]:
    """The files of these LoRAs, one for each of the family's experts, by their usual paths."""
    shapes = {
        f"{layer}.weight": shape for layer, shape in linear_shapes(build_stock(family.denoiser)).items()
    }
    origin = {"modelspec.merged_from": ", ".join(facts.converted_from)}
    contents = {}
    for expert, lora in zip(family.experts, loras, strict=True):
        header = header_for(facts.name, step, recipe, expert) | origin
        for path, tensors in lora_files(lora, expert, shapes).items():
            contents[path] = lora_content(path, tensors, header)
        prefix = text_encoder.PREFIX
        if of_text := sorted(layer.removeprefix(prefix) for layer in lora if layer.startswith(prefix)):
            contents[TEXT_CONFIG] = text_config(recipe.lora_rank or 0, of_text)
    return contents


def _create(contents: Mapping[Path, bytes]) -> None:
    """Writes these files in order, over none that exists. A failure leaves none of them."""
    with contextlib.ExitStack() as undo:
        for path, content in contents.items():
            with explaining_os_errors(f"cannot write {path}"):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    undo.callback(path.unlink)
                    file.write(content)
        undo.pop_all()
