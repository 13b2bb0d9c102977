"""Names for a model's files that follow from their content."""

from collections.abc import Iterable

from vft.runs import cache
from vft.runs.pinned_model import ModelFile
from vft_trainer.runtime.hashing import digest


def fingerprint(files: Iterable[ModelFile]) -> str:
    return digest(sorted((file.path, file.identity) for file in files))


def mirror_key(file: ModelFile) -> str:
    """A Hub file's key in the cache. Models that share an encoder share its copy."""
    return f"{cache.MODELS}/{digest(file.identity)}"
