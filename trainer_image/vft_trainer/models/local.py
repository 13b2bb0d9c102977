"""Brings the components that a stage needs onto the pod's disk, once."""

import logging
import os
import shutil
from pathlib import Path

from filelock import FileLock

from vft.errors import Stale
from vft.runfiles import ModelFile, Run
from vft.store import Missing, Store
from vft_trainer.models.mirror import mirror_key
from vft_trainer.models.pin import files_of, fingerprint
from vft_trainer.models.sources import HubSource
from vft_trainer.pod import Pod

log = logging.getLogger(__name__)


def component_folder(pod: Pod, component: str) -> Path:
    """A folder that `from_pretrained` opens, with exactly the files that the scan pinned."""
    model = pod.run.model
    files = files_of(model, [component])
    store = pod.store(pod.run.spec.storage.cache if model.commit else pod.run.spec.model.source)
    name = f"{component}-{fingerprint(files)[:32]}"
    shared = pod.request.model_cache
    if shared and (shared / name).is_dir():
        return shared / name
    # Files in a folder are linked, not copied. Links would not be true for other pods, or for long.
    copied = store.local_path("") is None
    parent = shared if shared and copied and os.access(shared, os.W_OK) else pod.scratch.parent
    folder, draft = parent / name, parent / f"{name}.draft"
    with pod.waiting(), FileLock(parent / f"{name}.lock"):
        if not folder.is_dir():
            if copied:
                log.info("Downloading %s (%.2f GB)", component, sum(file.size for file in files) / 1e9)
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            for file in files:
                _bring(store, file, draft / Path(file.path).name, mirrored=model.commit is not None)
            draft.rename(folder)
    return folder


def small_component_folder(pod: Pod, run: Run, component: str) -> Path:
    """Straight from the model's source, for a scan that has not yet mirrored or claimed anything."""
    name, commit = run.spec.model.source, run.model.commit
    read = HubSource(name, commit, pod.scratch).read if commit else pod.store(name).read
    (pod.scratch / component).mkdir(exist_ok=True)
    with pod.waiting():
        for file in files_of(run.model, [component]):
            (pod.scratch / file.path).write_bytes(read(file.path))
    return pod.scratch / component


def _bring(store: Store, file: ModelFile, target: Path, *, mirrored: bool) -> None:
    key = mirror_key(file) if mirrored else file.path
    try:
        store.link_or_download(key, target)
        if not target.exists() or (
            not mirrored and store.identity(key, store.stat(key).stamp) != file.identity
        ):
            raise Stale(f"{store.url(key)} has changed since the scan")
    except Missing as error:
        raise Stale(f"{store.url(key)} has gone since the scan") from error
