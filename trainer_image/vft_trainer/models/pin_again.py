"""Pins the model of a run that has begun, and finds what has changed in it."""

from vft.runs.pinned_model import PinnedModel
from vft.spec.model import Model
from vft.store import OpenStore
from vft_trainer.models.pin import pin
from vft_trainer.models.replacement import with_denoiser
from vft_trainer.models.sources import StoredSource


def pin_again(earlier: PinnedModel, model: Model, open_store: OpenStore) -> tuple[PinnedModel, list[str]]:
    """The model as it is now, and a phrase for each file that is not what it was.

    Weights that no loader reads may come and go, and the run keeps its cache keys.
    """
    known = earlier.files + earlier.spare_files
    pinned = earlier
    if not earlier.commit:
        in_source = (file.but(path=earlier.source_path(file)) for file in known)
        pinned = pin(StoredSource(open_store(model.source), known=in_source), model, earlier.subfolders)
    pinned = with_denoiser(pinned, model.denoiser, open_store, known=earlier.files)
    before, now = ({file.path: file.identity for file in model.files} for model in (earlier, pinned))
    needed = {file.path for file in earlier.files if not file.is_of_weights}
    changed = sorted(path for path in needed | now.keys() if before.get(path) != now.get(path))
    spare = [file for file in known if file.path not in now]
    pinned = pinned.but(has_plain_captions=earlier.has_plain_captions, spare_files=spare)
    return pinned, [f"the model's {path} has changed" for path in changed]
