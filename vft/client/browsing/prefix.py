"""The folder or S3 prefix that `vft ui` serves."""

from pathlib import Path

from vft.client.arguments import location_text
from vft.common.errors import UserError
from vft.spec import Storage
from vft.store import Store, open_store
from vft.store.confined import checked_key, confined

ITSELF = "."
"""The name of a run whose output is the prefix itself."""


class Prefix:
    """Its stores give up after seconds, and follow no link that leads out of it."""

    def __init__(self, location: Path | str, *, endpoint: str | None = None) -> None:
        self.storage = Storage(output="-").but(endpoint=endpoint)
        self.store = confined(open_store(location_text(location), self.storage, patient=False))
        if (folder := self.store.local_path("")) and not folder.is_dir():
            raise UserError(f"{folder} is not a folder; name a folder or an s3:// prefix")

    def output(self, name: str) -> Store:
        """The files of the run that `vft list` calls by this name."""
        return self.store if name == ITSELF else self.store.within(checked_key(name))

    def open(self, location: str) -> Store:
        """Another place, such as a run's footage, with the same endpoint and confined to itself."""
        return confined(open_store(location, self.storage, patient=False))

    def title_of(self, name: str) -> str:
        return self.store.url().rpartition("/")[2] if name == ITSELF else name
