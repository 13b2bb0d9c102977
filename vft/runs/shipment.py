"""An export as a user gets it: under the chosen name, and with a card that shows its samples and scores.

The stored export never changes. What is fetched has a manifest of its own, which lists what was added.
"""

import logging
from dataclasses import dataclass, field

from vft.common.errors import UserError
from vft.runs import paths
from vft.runs.card_facts import CardFacts
from vft.runs.card_migration import facts_of_older_card
from vft.runs.evidence import evidence_for
from vft.runs.export_names import short_name
from vft.runs.manifests import ExportManifest, StoredFile
from vft.runs.model_card import with_card
from vft.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shipment:
    manifest: ExportManifest
    made: dict[str, bytes] = field(default_factory=dict)
    """The content of those of the manifest's files that are not the export's own, by their paths."""


def shipment_of(output: Store, export: str, manifest: ExportManifest, name: str | None) -> Shipment:
    """`export` is the folder that has `manifest`. With a `name`, the LoRA's files are called by it."""
    if name is not None:
        manifest = manifest.named(name)
    try:
        evidence, samples = evidence_for(output, manifest.step)
    except UserError as error:  # Someone who may read only the exports still gets the weights.
        log.warning("Warning: the model card has no samples or scores, since %s", error)
        evidence, samples = None, {}
    if evidence is None and name is None:
        return Shipment(manifest)
    facts = card_facts(output, export, manifest, short_name(output.url()))
    if facts is None:
        if manifest.has(paths.MODEL_CARD) and name is not None:
            raise UserError("this export's model card cannot be given other file names; leave the name out")
        return Shipment(manifest)
    added = [StoredFile.of_content(content, path) for path, content in samples.items()]
    manifest, card = with_card(manifest.but(files=[*manifest.files, *added]), facts.but(evidence=evidence))
    return Shipment(manifest, samples | {paths.MODEL_CARD: card})


def card_facts(store: Store, export: str, manifest: ExportManifest, name: str) -> CardFacts | None:
    """The facts in the manifest, or else those in the export's card, which then get this `name`."""
    if manifest.card:
        return manifest.card
    cards = (file.read(store, export) for file in manifest.files if file.path == paths.MODEL_CARD)
    return next((facts_of_older_card(card, name) for card in cards), None)
