"""The folder or S3 prefix that `vft ui` serves."""

import functools
from pathlib import Path

from vft.client.arguments import location_text
from vft.common.errors import UserError
from vft.common.formatting import printable
from vft.runs import paths
from vft.spec import Storage
from vft.store import Store, open_store
from vft.store.base import exists
from vft.store.confined import checked_key, confined

ITSELF = "."
"""The name of a run whose output is the prefix itself."""
_MOST_OPEN = 32


class Prefix:
    """Its stores give up after seconds, and read nothing through a link that leads out of it."""

    def __init__(self, location: Path | str, *, endpoint: str | None = None) -> None:
        self.storage = Storage(output="-").but(endpoint=endpoint)
        self.open = functools.lru_cache(_MOST_OPEN)(
            functools.partial(open_store, storage=self.storage, patient=False)
        )
        """Opens any other place with the same endpoint. That store is not confined."""
        self.store = confined(self.open(location_text(location)))
        if (folder := self.store.local_path("")) and not folder.is_dir():
            raise UserError(f"{folder} is not a folder; name a folder or an s3:// prefix")

    def output(self, name: str) -> Store:
        """The files of the run that `vft list` calls by this name."""
        return self.store if name == ITSELF else self._connected.within(checked_key(name))

    def title_of(self, name: str) -> str:
        return printable(self.store.url().rpartition("/")[2] if name == ITSELF else name)

    @functools.cached_property
    def _connected(self) -> Store:
        """Stores within an S3 store share its client only once a request has made it."""
        exists(self.store, paths.RUN)
        return self.store
