"""Which files a run may delete: those that have its names, and that no link has taken from someone else.

A user may put `checkpoints/` or `exports/` on another disk, and link it. But `cp -r` copies such a link, and
two runs then reach the same files.
"""

import functools
import os
from pathlib import Path

from vft.common.errors import UserError
from vft.runs import paths, record_files
from vft.runs.manifests import CheckpointManifest, ExportManifest, Manifest
from vft.runs.own_files import EXPORT_FOLDERS, is_own_name
from vft.runs.record_files import Damaged
from vft.runs.run_record import Run
from vft.store import Store, absolute
from vft.store.links import LinkedFolders

_MAY_BE_ON_ANOTHER_DISK = (paths.CHECKPOINTS, paths.EXPORTS)


class Ownership:
    """It remembers what manifests said, so its answers hold while those are being deleted."""

    def __init__(self, output: Store, run: Run) -> None:
        self._output = output
        self._run = run
        self.links = LinkedFolders(output)
        self._has_written = functools.cache(self._has_written_behind_link)

    def owns(self, key: str) -> bool:
        """A file that is itself a link needs no care, since deleting it leaves what it points to."""
        if not is_own_name(key, self._run.spec.train.mode):
            return False
        links = self.links.above(key)
        if not links:
            return True
        top, folder, *_ = key.split("/")
        return links == [top] and top in _MAY_BE_ON_ANOTHER_DISK and self._has_written(f"{top}/{folder}")

    def _has_written_behind_link(self, folder: str) -> bool:
        """Whether this very run wrote a checkpoint or an export, and not one that it was copied from."""
        run = self._run
        if not _is_same_folder(_location(run), self._output.url()):
            return False
        kind: type[Manifest] = ExportManifest if folder.startswith(paths.EXPORTS) else CheckpointManifest
        try:
            manifest = record_files.find(self._output, f"{folder}/{paths.MANIFEST}", kind)
        except Damaged:
            return False
        if manifest and manifest.run_id:
            return manifest.run_id == run.id
        is_copy = bool(run.lineage) and run.lineage[-1].relation == "copy"
        return not is_copy and _other_owner(self._output, run, folder) is None


def refuse_shared_folders(output: Store, run: Run) -> None:
    """Raises if saving, exporting or sampling would go through a link into another run's files."""
    for folder in (*_MAY_BE_ON_ANOTHER_DISK, paths.FINAL_EXPORT, paths.SAMPLES):
        if output.is_link(folder) and (owner := _other_owner(output, run, folder)):
            raise UserError(
                f"{output.url(folder)} is a link to a folder that belongs to the run in {owner}, whose files"
                " this run would overwrite; replace the link with a copy of that folder"
            )


def refuse_alias(output: Store, run: Run) -> None:
    """Raises if the whole output is a link under which the run was not made, as `cp -r` of a link is."""
    if output.is_link("") and _location(run) != output.url():
        raise UserError(
            f"{output.url()} is a link to {os.path.realpath(output.url())}, so nothing was deleted;"
            " name that folder to delete its run, or remove only the link with rm"
        )


def output_around(folder: Path) -> Path | None:
    """The output of the run that has this folder as one of its exports, if any does."""
    for path in (Path(os.path.abspath(folder)), folder.resolve()):  # noqa: PTH100 (links stay, and dots go)
        is_export = EXPORT_FOLDERS.fullmatch(f"{path.parent.name}/{path.name}")
        if is_export and _holds_a_run(str(path.parent.parent)):
            return path.parent.parent
    return None


def _other_owner(output: Store, run: Run, folder: str) -> str | None:
    """The output of another run in which a linked folder lies, or from which its link was copied."""
    target = Path(os.path.realpath(output.url(folder)))
    around = next((str(parent) for parent in target.parents if _holds_a_run(str(parent))), None)
    originals = [
        ancestor.output
        for ancestor in run.lineage
        if _is_same_folder(f"{ancestor.output}/{folder}", str(target)) and _holds_a_run(ancestor.output)
    ]
    others = (place for place in (around, *originals) if place and not _is_same_folder(place, output.url()))
    return next(others, None)


def _location(run: Run) -> str:
    """Where the run was last scanned."""
    return run.location or absolute(run.spec.storage.output)


def _holds_a_run(folder: str) -> bool:
    return os.path.isfile(f"{folder}/{paths.RUN}")  # noqa: PTH113 (pathlib raises where it may not look)


def _is_same_folder(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
