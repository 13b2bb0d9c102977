"""Pins and mirrors a model that is one folder in transformers' layout: a captioner, or one that scores."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from vft.common.errors import UserError
from vft.common.formatting import first_line
from vft.runs.paths import TEXT_WEIGHTS_STEM
from vft.runs.pinned_model import PinnedFiles
from vft.store import OpenStore, Store
from vft_trainer.models.component_folder import ComponentFolder
from vft_trainer.models.identity import fingerprint
from vft_trainer.models.mirror import mirror_files
from vft_trainer.models.sources import HubSource, NamedModel, open_source


def pin_helper(
    model: NamedModel,
    component: str,
    try_out: Callable[[Path], object],
    earlier: PinnedFiles | None,
    open_store: OpenStore,
    scratch: Path,
) -> PinnedFiles:
    """`try_out` gets a folder with all but the weights, and raises if the model cannot do its work.

    `earlier` is a pin of the same source.
    """
    if earlier and earlier.commit:
        return earlier
    earlier_files = earlier.files_of([component], with_spare=True) if earlier else []
    known = (file.but(path=Path(file.path).name) for file in earlier_files)
    source = open_source(model, open_store, scratch, known)
    folder = ComponentFolder(source, source.paths(), "", f"{model.field} {model.source}")
    names = folder.loaded(TEXT_WEIGHTS_STEM)
    files = folder.describe(names, component)
    if not source.commit:
        store = open_store(model.source)
        files = [file.but(location=store.url(Path(file.path).name)) for file in files]
    spare = folder.describe_spare(names, component)
    pinned = PinnedFiles(
        commit=source.commit, fingerprint=fingerprint(files + spare), files=files, spare_files=spare
    )
    if earlier and earlier.fingerprint == pinned.fingerprint:
        return pinned
    with tempfile.TemporaryDirectory(dir=scratch) as trial:
        for name in (name for name in names if not name.endswith(".safetensors")):
            Path(trial, name).write_bytes(source.read(name))
        try:
            try_out(Path(trial))
        except (ValueError, OSError, ImportError, KeyError, TypeError) as error:
            raise UserError(f"{model.field} {model.source} cannot be used: {first_line(error)}") from error
    return pinned


def mirror_helper(
    model: NamedModel, component: str, pinned: PinnedFiles, cache: Store, scratch: Path
) -> None:
    if pinned.commit:
        source = HubSource(model.source, pinned.commit, scratch, patient=model.is_needed, field=model.field)
        mirror_files(source, pinned, cache, prefix=f"{component}/")
