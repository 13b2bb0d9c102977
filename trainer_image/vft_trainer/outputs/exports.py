"""The files of an export under a run's output."""

import logging
import re

from vft import paths, runfiles
from vft.paths import WEIGHTS_INDEX, WEIGHTS_STEM
from vft.runfiles import ExportManifest
from vft.store import Store

log = logging.getLogger(__name__)

_SHARD = rf"{WEIGHTS_STEM}-\w+-\d+-of-\d+\.safetensors"
EXPORT_FILES = re.compile(
    "|".join(map(re.escape, (paths.MANIFEST, paths.MODEL_CARD, paths.LORA_WEIGHTS, paths.COMFYUI_LORA)))
    + rf"|(transformer|transformer_2|unet)/(config\.json|{re.escape(WEIGHTS_INDEX)}|{_SHARD})"
)
"""All that an export's folder may get from us."""


def intact_export(output: Store, folder: str) -> ExportManifest | None:
    """An export's manifest, if its files have their sizes. `vft fetch` checks their content."""
    manifest = runfiles.find_intact(output, f"{folder}/{paths.MANIFEST}", ExportManifest)
    sizes = {entry.key: entry.size for entry in output.list(folder)}
    for file in manifest.files if manifest else []:
        if sizes.get(f"{folder}/{file.path}") != file.size:
            log.warning("Warning: %s is gone or cut short", output.url(f"{folder}/{file.path}"))
            return None
    return manifest
