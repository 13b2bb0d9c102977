"""Where a page's links to the full-size samples lead.

Pages are passed on, so every link is relative. A presigned one would give away an access key's id and the
store's address, and would expire.
"""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from vft.common.prefetch import prefetched
from vft.runs.manifests import StoredFile
from vft.runs.record_files import Damaged
from vft.store import Missing, Store, open_store

log = logging.getLogger(__name__)

Linker = Callable[[Store, str, StoredFile], str | None]
"""Gives the link to a file in a folder of a run's output, or None if the page is to have no link."""

_AT_ONCE = 8


def from_the_output(_: Store, folder: str, file: StoredFile) -> str:
    """The link for the page that a run keeps in its own output."""
    return quote(f"{folder}/{file.path}")


def unlinked(_output: Store, _folder: str, _file: StoredFile) -> None:
    return None


class FilesOfAPage:
    """The links of a page on this machine. Files that are in S3 get copies in a folder beside the page."""

    def __init__(self, page: Path) -> None:
        self._copies = page.absolute().parent / f"{page.stem}-samples"
        self._wanted: dict[str, tuple[Store, str, StoredFile]] = {}

    def link(self, output: Store, folder: str, file: StoredFile) -> str:
        target = output.local_path(f"{folder}/{file.path}")
        if target is None:
            # A name that follows from the content never has to be overwritten, or fetched again.
            target = self._copies / f"{file.sha256[:16]}{Path(file.path).suffix}"
            self._wanted[target.name] = output, folder, file
        return quote(os.fsencode(os.path.relpath(target, self._copies.parent)))

    def fetch(self) -> None:
        """Copies the linked files that are not on this machine yet."""
        copies = open_store(str(self._copies), patient=False)

        def copy(name: str) -> None:
            output, folder, file = self._wanted[name]
            try:
                copies.create(name, file.read(output, folder))
            except (Damaged, Missing) as error:  # The run may be rendering it anew.
                log.warning("Warning: a link of the page leads nowhere, since %s", error)

        list(prefetched(copy, self._wanted.keys() - copies.present(self._wanted), ahead=_AT_ONCE))
