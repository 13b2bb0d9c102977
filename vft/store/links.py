"""Which folders of a store are symbolic links. Reading follows them, and deleting must not do so blindly."""

import functools

from vft.store.base import Store


class LinkedFolders:
    """It looks at each folder once, so it suits one pass over a listing."""

    def __init__(self, store: Store) -> None:
        self._is_link = functools.cache(store.is_link)

    def above(self, key: str) -> list[str]:
        """The links through which a file is reached, from the outermost."""
        parts = key.split("/")
        folders = ("/".join(parts[:count]) for count in range(1, len(parts)))
        return [folder for folder in folders if self._is_link(folder)]
