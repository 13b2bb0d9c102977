"""One interface to files, whether they are in S3 or in a folder."""

from collections.abc import Callable
from pathlib import Path

from vft.common.errors import UserError
from vft.spec import Storage
from vft.store.base import Entry, Missing, Store
from vft.store.folder import FolderStore
from vft.store.s3 import S3Store

__all__ = ["Entry", "Missing", "OpenStore", "Store", "absolute", "default_cache", "open_store", "split"]

OpenStore = Callable[[str], Store]
"""Opens a location with a run's storage settings."""


def open_store(
    location: str,
    storage: Storage | None = None,
    *,
    patient: bool = True,
    on_request: Callable[[], None] = lambda: None,
) -> Store:
    """Opens a folder or an S3 prefix.

    A patient store retries through an outage of minutes; another gives up in seconds.
    """
    if location.startswith("s3://"):
        return S3Store(location, storage or Storage(output="-"), patient=patient, on_request=on_request)
    if "://" in location:
        raise UserError(f"{location} is neither an s3:// URL nor a folder")
    return FolderStore(Path(location).expanduser().absolute(), patient=patient, on_retry=on_request)


def split(location: str) -> tuple[str, str]:
    """A file's store and its key there."""
    folder, slash, name = location.rpartition("/")
    return folder or slash or ".", name


def absolute(location: str) -> str:
    """What the `url()` of its store would be."""
    return location.rstrip("/") if "://" in location else open_store(location).url()


def default_cache(output: str) -> str:
    if output.startswith("s3://"):
        return f"s3://{output.split('/')[2]}/vft-cache"
    return str(Path(output).parent / "vft-cache")
