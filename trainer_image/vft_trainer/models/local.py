"""Brings the components that a stage needs onto the pod's disk, once."""

import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from vft.common.errors import Stale
from vft.runs.pinned_model import ModelFile, PinnedFiles, PinnedModel
from vft.store import Missing, Store, split
from vft_trainer.models.identity import fingerprint, mirror_key
from vft_trainer.models.sources import HubSource
from vft_trainer.runtime.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalModel:
    model: PinnedFiles
    store: Store
    """The cache for a Hub model, and else the model's own source."""
    workspace: Workspace
    """Its stores are for the files that have a location of their own."""

    def folder(self, component: str) -> Path:
        """A folder that `from_pretrained` opens, with exactly the files that the scan pinned."""
        files = self.model.files_of([component])
        name = f"{component}-{fingerprint(files)[:32]}"
        shared = self.workspace.model_cache
        if shared and (shared / name).is_dir():
            return shared / name
        # Files in a folder are linked, not copied. Links would not be true for other pods, or for long.
        is_copied = all(self._source(file)[0].local_path("") is None for file in files)
        parent = shared if shared and is_copied and os.access(shared, os.W_OK) else self.workspace.scratch
        folder = parent / name
        with self.workspace.progress.keep_alive(), FileLock(parent / f"{name}.lock"):
            if not folder.is_dir():
                if is_copied:
                    log.info("Downloading %s (%.2f GB)", component, sum(file.size for file in files) / 1e9)
                draft = parent / f"{name}.draft"
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                for file in files:
                    self._fetch(file, draft / Path(file.path).name)
                draft.rename(folder)
        return folder

    def _source(self, file: ModelFile) -> tuple[Store, str]:
        if file.location:
            folder, key = split(file.location)
            return self.workspace.open_store(folder), key
        return self.store, mirror_key(file) if self.model.commit else self.model.source_path(file)

    def _fetch(self, file: ModelFile, target: Path) -> None:
        store, key = self._source(file)
        is_mirrored = self.model.commit and not file.location
        try:
            store.link_or_download(key, target)
            if not target.exists() or not (is_mirrored or _is_unchanged(file, store, key)):
                raise Stale(f"{store.url(key)} has changed since the scan")
        except Missing as error:
            raise Stale(f"{store.url(key)} has gone since the scan") from error


def _is_unchanged(file: ModelFile, store: Store, key: str) -> bool:
    """Hashes the file only if its stamp has changed, as it does when a volume is copied."""
    stamp = store.stat(key).stamp
    return stamp == file.stamp or store.identity(key, stamp) == file.identity


def folder_from_source(model: PinnedModel, source: str, workspace: Workspace, component: str) -> Path:
    """Copies a small component straight from the model's source, for a scan that has mirrored nothing yet."""
    scratch = workspace.scratch
    read = (
        HubSource(source, model.commit, scratch).read if model.commit else workspace.open_store(source).read
    )
    (scratch / component).mkdir(exist_ok=True)
    for file in model.files_of([component]):
        (scratch / file.path).write_bytes(read(model.source_path(file)))
    return scratch / component
