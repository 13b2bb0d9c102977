"""A user's folder that exports are fetched into. Only files that a fetch left, unchanged, are replaced."""

import logging
from pathlib import Path

from vft.common.errors import UserError
from vft.common.records import Versioned
from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest, StoredFile
from vft.runs.ownership import output_around
from vft.runs.record_files import Damaged
from vft.store import open_store
from vft.store.base import sha256_of
from vft.store.links import LinkedFolders

log = logging.getLogger(__name__)

_JOURNAL = ".unfinished-fetch.json"


class _Journal(Versioned):
    """Exists from the start of a fetch to its end, so that any fetch can follow one that was killed."""

    files: list[StoredFile]
    """All that fetches may have left in the folder, whole or as drafts."""


class FetchFolder:
    """The earlier export stays whole until the new one has been downloaded and verified."""

    def __init__(self, folder: Path, manifest: ExportManifest) -> None:
        """Raises, before anything is written, if the export would overwrite a file of the user's."""
        self._folder = folder
        self._manifest = manifest
        self._store = open_store(str(folder), patient=False)
        self._links = LinkedFolders(self._store)
        if run := output_around(folder):
            raise UserError(f"{folder} is among a run's exports, in {run}; name a folder of your own")
        self._fetched = self._earlier_files()
        self.lacking = [file for file in manifest.files if self._lacks(file)]

    def begin(self) -> None:
        files = list(dict.fromkeys([*self._fetched, *self._manifest.files]))
        self._store.write(_JOURNAL, record_files.to_json(_Journal(files=files)))

    def draft(self, file: StoredFile) -> Path:
        """Where a file is downloaded. It is named for its content, so that only the same is continued."""
        return self._folder / _draft_key(file)

    def write_draft(self, file: StoredFile, content: bytes) -> None:
        self.draft(file).parent.mkdir(parents=True, exist_ok=True)
        self.draft(file).write_bytes(content)

    def commit(self) -> None:
        """Puts the complete drafts in place. Meanwhile there is no manifest, so a mix is never used."""
        self._store.delete(paths.MANIFEST)
        for file in self.lacking:
            self.draft(file).replace(self._folder / file.path)
        for file in self._fetched:
            self._store.delete(_draft_key(file))
        for path in {file.path for file in self._fetched} - {file.path for file in self._manifest.files}:
            target = self._folder / path
            if target.is_file() and self._may_replace(path, sha256_of(target)):
                self._store.delete(path)
            elif target.exists():
                log.warning("Warning: %s is no part of this export, and stays as you have it", target)
        self._store.write(paths.MANIFEST, record_files.to_json(self._manifest))
        self._store.delete(_JOURNAL)

    def _earlier_files(self) -> list[StoredFile]:
        try:
            manifest = record_files.find(self._store, paths.MANIFEST, ExportManifest)
        except Damaged:
            raise _would_overwrite(self._folder / paths.MANIFEST) from None
        journal = record_files.find(self._store, _JOURNAL, _Journal)
        return [file for record in (manifest, journal) if record for file in record.files]

    def _lacks(self, file: StoredFile) -> bool:
        target = self._folder / file.path
        if not (target.exists() or target.is_symlink()):
            return True
        checksum = sha256_of(target) if target.is_file() else ""
        if checksum != file.sha256 and not self._may_replace(file.path, checksum):
            raise _would_overwrite(target)
        return checksum != file.sha256

    def _may_replace(self, path: str, checksum: str) -> bool:
        """Behind a link may be the same file of another folder, of which this one is a copy."""
        is_as_fetched = any((file.path, file.sha256) == (path, checksum) for file in self._fetched)
        return is_as_fetched and not self._links.above(path)


def _draft_key(file: StoredFile) -> str:
    return f"{file.path}.{file.sha256[:12]}.part"


def _would_overwrite(file: Path) -> UserError:
    return UserError(
        f"fetching would overwrite {file}, which is not as a fetch left it; move it, or name a new folder"
    )
