"""A captioner's files. They are pinned and mirrored as the model's are."""

from pathlib import Path

from vft.runs.pinned_model import CAPTIONER, PinnedFiles
from vft.spec.data import Captioner
from vft.spec.resolved_data import Data
from vft.store import OpenStore, Store
from vft_trainer.models.helper_models import mirror_helper, pin_helper
from vft_trainer.models.sources import NamedModel
from vft_trainer.models.vision_language import load_processor


def pin_captioner(
    settings: Captioner, earlier: PinnedFiles | None, open_store: OpenStore, scratch: Path
) -> PinnedFiles:
    """Raises unless transformers can have it describe pictures. `earlier` is a pin of the same settings."""
    return pin_helper(_named(settings), CAPTIONER, load_processor, earlier, open_store, scratch)


def mirror_captioner(captioner: PinnedFiles | None, data: Data, cache: Store, scratch: Path) -> None:
    if captioner and data.captioner:
        mirror_helper(_named(data.captioner), CAPTIONER, captioner, cache, scratch)


def _named(settings: Captioner) -> NamedModel:
    return NamedModel("data.captioner.source", settings.source, settings.revision)
