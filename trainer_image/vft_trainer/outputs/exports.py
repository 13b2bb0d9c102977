"""The files of an export under a run's output."""

import logging
import re

from vft import paths, runfiles
from vft.runfiles import ExportManifest
from vft.store import Store

log = logging.getLogger(__name__)

_LORAS = (paths.LORA_WEIGHTS, paths.COMFYUI_LORA)
_SINGLE_FILES = (
    *(paths.MANIFEST, paths.MODEL_CARD, *_LORAS),
    *(paths.for_expert(file, folder) for file in _LORAS for folder in ("transformer", "transformer_2")),
    *(f"{paths.TEXT_ENCODER_LORA}/{file}" for file in (paths.PEFT_WEIGHTS, paths.PEFT_CONFIG)),
)
_STEM = f"({paths.WEIGHTS_STEM}|{paths.TEXT_WEIGHTS_STEM})"
EXPORT_FILES = re.compile(
    "|".join(map(re.escape, _SINGLE_FILES))
    + rf"|(transformer|transformer_2|unet|{paths.TEXT_ENCODER})/"
    + rf"(config\.json|{_STEM}\.safetensors\.index\.json|{_STEM}-\w+-\d+-of-\d+\.safetensors)"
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
