"""Brings the components that a stage needs onto the pod's disk, once."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from vft.errors import Stale
from vft.runfiles import ModelFile, PinnedModel, Run
from vft.store import Missing, OpenStore, Store
from vft_trainer.models.identity import fingerprint, mirror_key
from vft_trainer.models.sources import HubSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LocalModel:
    model: PinnedModel
    store: Store
    """The cache for a Hub model, and else the model's own source."""
    pod_folder: Path
    shared_folder: Path | None
    """A volume on which other pods may have left a component, or will find it."""
    keep_alive: Callable[[], AbstractContextManager[None]]

    def folder(self, component: str) -> Path:
        """A folder that `from_pretrained` opens, with exactly the files that the scan pinned."""
        files = self.model.files_of([component])
        name = f"{component}-{fingerprint(files)[:32]}"
        shared = self.shared_folder
        if shared and (shared / name).is_dir():
            return shared / name
        # Files in a folder are linked, not copied. Links would not be true for other pods, or for long.
        is_copied = self.store.local_path("") is None
        parent = shared if shared and is_copied and os.access(shared, os.W_OK) else self.pod_folder
        folder = parent / name
        with self.keep_alive(), FileLock(parent / f"{name}.lock"):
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

    def _fetch(self, file: ModelFile, target: Path) -> None:
        store = self.store
        is_mirrored = self.model.commit is not None
        key = mirror_key(file) if is_mirrored else file.path
        try:
            store.link_or_download(key, target)
            if not target.exists() or not (is_mirrored or self._is_unchanged(file)):
                raise Stale(f"{store.url(key)} has changed since the scan")
        except Missing as error:
            raise Stale(f"{store.url(key)} has gone since the scan") from error

    def _is_unchanged(self, file: ModelFile) -> bool:
        """Hashes the file only if its stamp has changed, as it does when a volume is copied."""
        stamp = self.store.stat(file.path).stamp
        return stamp == file.stamp or self.store.identity(file.path, stamp) == file.identity


def folder_from_source(run: Run, open_store: OpenStore, scratch: Path, component: str) -> Path:
    """Copies a small component straight from the model's source, for a scan that has mirrored nothing yet."""
    source = run.spec.model.source
    read = HubSource(source, run.model.commit, scratch).read if run.model.commit else open_store(source).read
    (scratch / component).mkdir(exist_ok=True)
    for file in run.model.files_of([component]):
        (scratch / file.path).write_bytes(read(file.path))
    return scratch / component
