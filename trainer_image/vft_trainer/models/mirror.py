"""Copies a Hub model into the cache, on a CPU, so that no pod with a GPU ever depends on the Hub."""

import logging
import re
from pathlib import Path

from vft.errors import Unavailable
from vft.runfiles import ModelFile, Run
from vft.store import Store
from vft.store.base import sha256_of
from vft_trainer.digest import digest
from vft_trainer.models.sources import HubSource
from vft_trainer.pod import Pod

log = logging.getLogger(__name__)

_FOLDER = "v1/models"


def mirror_key(file: ModelFile) -> str:
    """By content, so that models which share an encoder share its copy."""
    return f"{_FOLDER}/{digest(file.identity)}"


def place_from_mirror(cache: Store, file: ModelFile, target: Path) -> None:
    entry = cache.stat(mirror_key(file))  # Or a link to a file that has gone would pass unnoticed.
    cache.link_or_download(entry.key, target)


def mirror(run: Run, pod: Pod) -> None:
    if run.model.commit is None:
        return
    source = HubSource(run.spec.model.source, run.model.commit, pod.scratch)
    cache = pod.store(run.spec.storage.cache)
    present = {entry.key: entry.size for entry in cache.list(_FOLDER)}
    for file in run.model.files:
        if present.get(mirror_key(file)) == file.size:
            continue
        log.info("Mirroring %s (%.2f GB)", file.path, file.size / 1e9)
        with pod.waiting(), source.downloaded(file.path) as local:
            # The Hub names large files by their SHA-256, and small ones by a git hash.
            if re.fullmatch("hub:[0-9a-f]{64}", file.identity) and f"hub:{sha256_of(local)}" != file.identity:
                raise Unavailable(f"{file.path} arrived from the Hub with the wrong checksum")
            cache.upload(mirror_key(file), local)
