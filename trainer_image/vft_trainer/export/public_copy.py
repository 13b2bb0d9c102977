"""An export as strangers may see it: without addresses, captions or samples that may show the footage."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vft.common.errors import UserError
from vft.runs import paths
from vft.runs.card_facts import CardFacts, ShownSample
from vft.runs.export_names import short_name
from vft.runs.manifests import GALLERY, ExportManifest, Recipe, StoredFile
from vft.runs.model_card import with_card
from vft.runs.shipment import card_facts
from vft.store import open_store
from vft.store.base import sha256_of
from vft_trainer.export.local_export import LocalExport

log = logging.getLogger(__name__)

_WITHHELD = "(withheld)"
_TEXT_SETTINGS = {
    *("triggerWord", "mode", "modules", "targets", "name", "shape", "distribution"),
    *("precision", "basePrecision", "offload", "recompute", "compile"),
}
"""The settings whose text is published. Any other setting's text may be an address."""
_ORIGIN_KEYS = {"_name_or_path", "name_or_path"}
"""Where diffusers and transformers note, in a model's configuration, the folder that it was loaded from."""


@dataclass(frozen=True)
class PublicCopy:
    manifest: ExportManifest
    sources: dict[str, Path | bytes]
    """The local file, or the content, of each file that the manifest lists."""
    withheld_samples: int
    """How many samples the local card shows, and this one does not."""


def public_copy(
    export: LocalExport, *, name: str | None, samples: bool | None, license: str | None
) -> PublicCopy:
    """`samples` is True for all that the card shows, False for none, and None for those that are safe.

    A sample is safe if it was compared with all the footage that its weights have seen, and was rendered from
    text alone. `license` is the licence that the published card names.
    """
    local = export.manifest
    facts = _facts(export)
    shown = facts.evidence.samples if facts.evidence else []
    if samples is not None:
        kept = shown if samples else []
    else:
        kept = [] if _has_seen_other_footage(local.recipe, facts) else list(filter(_is_safe, shown))
    kept = [sample.but(prompt=_WITHHELD) if sample.is_caption else sample for sample in kept]
    facts = facts.but(
        settings=_without_addresses(facts.settings),
        evidence=facts.evidence and facts.evidence.but(samples=kept),
        license=license,
    )
    manifest = local if name is None else local.named(name)
    files = []
    sources: dict[str, Path | bytes] = {}
    for here, file in zip(local.files, manifest.files, strict=True):
        is_withheld = file.path.startswith(f"{GALLERY}/") and file.path not in {
            sample.path for sample in kept
        }
        if is_withheld or file.path == paths.MODEL_CARD:
            continue
        sources[file.path] = source = _verified(export.folder, here)
        if source.name == "config.json":
            sources[file.path] = content = _config_without_origin(source.read_bytes())
            files.append(StoredFile.of_content(content, file.path))
        else:
            files.append(file)
    manifest = manifest.but(files=files, recipe=local.recipe.without_addresses())
    manifest, sources[paths.MODEL_CARD] = with_card(manifest, facts)
    return PublicCopy(manifest, sources, len(shown) - len(kept))


def _facts(export: LocalExport) -> CardFacts:
    card = export.folder.resolve() / paths.MODEL_CARD
    is_changed = not (card.is_file() and export.lists(card))
    facts = export.manifest.card
    if not (facts or is_changed):
        parent = open_store(str(card.parent.parent))
        facts = card_facts(parent, card.parent.name, export.manifest, short_name(str(card.parent)))
    if facts is None:
        raise UserError(f"{card} is not the card that the export came with; fetch it into a new folder")
    if is_changed and card.exists():
        log.warning("Warning: your changes to %s are not published, since its card is made anew", card)
    return facts


def _is_safe(sample: ShownSample) -> bool:
    return sample.is_checked and not sample.has_conditions


def _has_seen_other_footage(recipe: Recipe, facts: CardFacts) -> bool:
    """Whether its samples had weights from an earlier training, with whose footage none was compared."""
    train = facts.settings.get("train", {})
    earlier = (
        recipe.joined_adapters,
        recipe.model.denoiser,
        train.get("from"),
        train.get("lora", {}).get("initial"),
    )
    return any(earlier) or bool(facts.evidence and facts.evidence.has_stacked_loras)


def _verified(folder: Path, file: StoredFile) -> Path:
    path = folder / file.path
    if not (path.is_file() and sha256_of(path) == file.sha256):
        raise UserError(f"{path} is gone, or is not the file that its manifest lists; fetch the export again")
    return path


def _without_addresses(value: Any, key: str = "") -> Any:
    match value:
        case dict():
            return {name: _without_addresses(item, name) for name, item in value.items()}
        case list():
            return [_without_addresses(item, key) for item in value]
        case str() if key not in _TEXT_SETTINGS:
            return _WITHHELD
    return value


def _config_without_origin(content: bytes) -> bytes:
    def without_origin(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if name not in _ORIGIN_KEYS}

    return json.dumps(json.loads(content, object_hook=without_origin), indent=2).encode() + b"\n"
