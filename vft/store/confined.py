"""A folder whose files are read and written only if they really lie in it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from vft.common.errors import UserError
from vft.store.base import Store
from vft.store.folder import FolderStore


class OutsideError(UserError):
    """A name or a symbolic link leads out of the folder that is served."""


class _ConfinedFolder(FolderStore):
    """Listing still follows links, since a run may keep its checkpoints on another disk."""

    def __init__(self, root: Path, border: Path) -> None:
        super().__init__(root, patient=False)
        self._border = border

    def within(self, folder: str) -> "_ConfinedFolder":
        return _ConfinedFolder(self._root / folder, self._border)

    def local_path(self, key: str) -> Path:
        self._refuse_outside(key)
        return super().local_path(key)

    @contextlib.contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        if action != "list":
            self._refuse_outside(key)
        with super()._explained(action, key):
            yield

    @contextlib.contextmanager
    def _draft(self, key: str) -> Iterator[Path]:
        self._refuse_outside(key)
        with super()._draft(key) as draft:
            yield draft

    def _refuse_outside(self, key: str) -> None:
        if "\0" in self.url(key) or not Path(os.path.realpath(self.url(key))).is_relative_to(self._border):
            raise OutsideError(f"{self.url(key)} leads out of {self._border}, so it is not used here")


def confined(store: Store) -> Store:
    """The same files, without those that a link or `..` would reach outside. S3 has no links."""
    folder = store.local_path("")
    return store if folder is None else _ConfinedFolder(folder, Path(os.path.realpath(folder)))


def stays_within(key: str) -> bool:
    """Whether a key names something within its store, whatever store that is."""
    return "\0" not in key and {"", ".", ".."}.isdisjoint(key.split("/"))


def checked_key(key: str) -> str:
    """A key that came from outside, once it is sure that it names something within its store."""
    if not stays_within(key):
        raise OutsideError(f"{key!r} is not the name of anything here")
    return key
