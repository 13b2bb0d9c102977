"""The checkpoints under a run's output: which exist, and which may go."""

import logging
import re

from vft import layout, runfiles
from vft.errors import ExplainedError
from vft.runfiles import Manifest
from vft.store import Store

log = logging.getLogger(__name__)

# Whatever else lies there, such as a copy that a user has made, is not ours to delete.
_OURS = re.compile(rf"{layout.CHECKPOINTS}/step-(\d{{8}})/(manifest\.json|[0-9a-f]{{32}}/[^/]+)")


class CheckpointManifest(Manifest):
    updates: int
    """Adam's own count of its steps."""
    recent_losses: list[float]


def manifest_key(step: int) -> str:
    return f"{layout.checkpoint(step)}/{layout.MANIFEST}"


def _files(output: Store) -> dict[str, int]:
    """Each with its step."""
    matches = (_OURS.fullmatch(entry.key) for entry in output.list(layout.CHECKPOINTS))
    return {match[0]: int(match[1]) for match in matches if match}


def committed_steps(output: Store) -> list[int]:
    return sorted(step for key, step in _files(output).items() if key == manifest_key(step))


def prune(output: Store, *, newest: int, keep_last: int) -> None:
    """Looks only below the caller's own newest commit, so a superseded writer cannot hurt its successor."""
    try:
        older = {key: step for key, step in _files(output).items() if step < newest}
        committed = sorted((step for key, step in older.items() if key == manifest_key(step)), reverse=True)
        for step in committed[: keep_last - 1]:
            named = runfiles.load(output, manifest_key(step), CheckpointManifest).files
            for path in [layout.MANIFEST, *(file.path for file in named)]:
                older.pop(f"{layout.checkpoint(step)}/{path}", None)
        # Manifests first, so that an interrupted prune leaves no checkpoint with files missing.
        for key in sorted(older, key=lambda key: not key.endswith(layout.MANIFEST)):
            output.delete(key)
    except ExplainedError as error:
        log.warning("Old checkpoints stay for now: %s", error)
