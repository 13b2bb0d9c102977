"""The files of an export under a run's output."""

import logging

from vft.runs import paths, record_files
from vft.runs.manifests import ExportManifest
from vft.runs.results import Result
from vft.store import Store

log = logging.getLogger(__name__)


def step_ended_at(output: Store) -> int:
    """The step at which the run last ended, by its result or its final export. It is 0 if it never has."""
    result = record_files.find_intact(output, paths.RESULT, Result)
    final = record_files.find_intact(output, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", ExportManifest)
    return max((end.step for end in (result, final) if end), default=0)


def intact_export(output: Store, folder: str) -> ExportManifest | None:
    """An export's manifest, if its files have their sizes. `vft fetch` checks their content."""
    manifest = record_files.find_intact(output, f"{folder}/{paths.MANIFEST}", ExportManifest)
    sizes = {entry.key: entry.size for entry in output.list(folder)}
    for file in manifest.files if manifest else []:
        if sizes.get(f"{folder}/{file.path}") != file.size:
            log.warning("Warning: %s is gone or cut short", output.url(f"{folder}/{file.path}"))
            return None
    return manifest
