"""Which of a run's entries the cache holds, and which clips an encoder has found unusable."""

import posixpath
from collections.abc import Iterable

from vft import runfiles
from vft.records import Versioned
from vft.store import Store


class _Rejection(Versioned):
    reason: str


def _rejection_key(latent_key: str) -> str:
    return latent_key.removesuffix(".safetensors") + ".rejected.json"


def record_rejection(cache: Store, latent_key: str, reason: str) -> None:
    """Kept in the cache like a latent, so that no later run takes a GPU to find out the same."""
    cache.write(_rejection_key(latent_key), runfiles.to_json(_Rejection(reason=reason)))


class Inventory:
    """Made from listings, which answer for a thousand entries a request."""

    def __init__(self, cache: Store, keys: Iterable[str]) -> None:
        self._cache = cache
        folders = {posixpath.dirname(key) for key in keys}
        self._present = {entry.key for folder in folders for entry in cache.list(folder)}

    def lacks(self, key: str) -> bool:
        return key not in self._present and _rejection_key(key) not in self._present

    def rejection(self, latent_key: str) -> str | None:
        if latent_key in self._present or _rejection_key(latent_key) not in self._present:
            return None
        return runfiles.load(self._cache, _rejection_key(latent_key), _Rejection).reason
