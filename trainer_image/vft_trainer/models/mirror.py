"""Copies a Hub model into the cache, on a CPU, so that no pod with a GPU ever depends on the Hub."""

import logging
import re
from pathlib import Path

from vft.common.errors import Unavailable
from vft.runs.cache import MODELS
from vft.runs.pinned_model import ModelFile, PinnedFiles, PinnedModel
from vft.store import Store
from vft.store.base import sha256_of
from vft_trainer.models.identity import mirror_key
from vft_trainer.models.sources import HubSource

log = logging.getLogger(__name__)


def place_from_mirror(cache: Store, file: ModelFile, target: Path) -> None:
    entry = cache.stat(mirror_key(file))  # Or a link to a file that has gone would pass unnoticed.
    cache.link_or_download(entry.key, target)


def mirror(model: PinnedModel, source: str, cache: Store, scratch: Path) -> None:
    if model.commit:
        mirror_files(HubSource(source, model.commit, scratch), model, cache)


def mirror_files(source: HubSource, model: PinnedFiles, cache: Store, *, prefix: str = "") -> None:
    """`prefix` is what the files' paths have in front of those on the Hub."""
    present = {entry.key: entry.size for entry in cache.list(MODELS)}
    for file in (file for file in model.files if not file.location):
        if present.get(mirror_key(file)) == file.size:
            continue
        log.info("Mirroring %s (%.2f GB)", file.path, file.size / 1e9)
        with source.downloaded(model.source_path(file).removeprefix(prefix)) as local:
            # The Hub names large files by their SHA-256, and small ones by a git hash.
            if re.fullmatch("hub:[0-9a-f]{64}", file.identity) and f"hub:{sha256_of(local)}" != file.identity:
                raise Unavailable(f"{file.path} arrived from the Hub with the wrong checksum")
            cache.upload(mirror_key(file), local)
