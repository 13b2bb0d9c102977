"""Names for a model's files that follow from their content."""

import re
from collections.abc import Iterable

from vft.runs import cache
from vft.runs.pinned_model import ModelFile
from vft_trainer.runtime.hashing import digest

_SHA256 = re.compile("(?:hub|sha256):([0-9a-f]{64})")
"""The identity of a file in a folder, or of a large file on the Hub."""


def fingerprint(files: Iterable[ModelFile]) -> str:
    return digest(sorted((file.path, file.identity) for file in files))


def mirror_key(file: ModelFile) -> str:
    """A Hub file's key in the cache. Models that share an encoder share its copy."""
    return f"{cache.MODELS}/{digest(file.identity)}"


def have_other_content(one: ModelFile, other: ModelFile) -> bool:
    """Whether two files are known to differ. In S3 the same content can have any number of identities."""
    hashes = {found[1] for file in (one, other) if (found := _SHA256.fullmatch(file.identity))}
    return one.size != other.size or len(hashes) > 1
