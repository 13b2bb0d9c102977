"""Finds the footage that a run or `vft prepare` has scanned, and the files that list its windows."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vft.common.errors import UserError
from vft.common.records import Versioned
from vft.runs import paths, record_files
from vft.runs.footage_files import PREPARED_RUN
from vft.runs.job_folder import find_job_folder, with_paths_from
from vft.runs.run_record import Run
from vft.runs.walk import walk
from vft.store import Entry, Missing, OpenStore, Store, open_store
from vft.store.base import exists


class PreparedRun(Versioned):
    """The run that `vft prepare` has scanned for, and not started."""

    job_folder: str
    """Where the spec's relative paths started."""
    run: Run


@dataclass(frozen=True)
class FootagePlace:
    name: str
    """The way to it from the prefix, or `.` for the prefix itself."""
    location: str
    is_prepared: bool
    """Whether `vft prepare` wrote it. If not, it is a run's output."""


@dataclass(frozen=True)
class FootageScan:
    store: Store
    """The run's output, or the folder of `vft prepare`."""
    run: Run
    """Its paths are absolute."""
    is_prepared: bool
    files: tuple[Entry, ...]
    """The list of examples and any report. Their stamps tell whether the scan has been made again."""
    open_store: OpenStore
    """Opens the footage and the cache."""

    @classmethod
    def load(cls, store: Store, endpoint: str | None) -> "FootageScan":
        """`endpoint` is the one at which the caller reaches S3, if it has named any."""
        files = scan_files(store)
        prepared = None
        if not (run := record_files.find(store, paths.RUN, Run)):
            if not (prepared := record_files.find(store, PREPARED_RUN, PreparedRun)):
                raise Missing(f"{store.url()} is neither a run's output nor a folder that vft prepare wrote")
            run = prepared.run
        if not files:
            raise UserError(f"{store.url()} has no windows yet; it gets them once its footage is scanned")
        if not run.cache_scheme:
            raise UserError(
                f"the run in {store.url()} was last scanned by an earlier release; to review its footage,"
                " give its job to vft prepare"
            )
        run = with_paths_from(
            find_job_folder(run, store, Path(prepared.job_folder) if prepared else None), run
        )
        storage = run.spec.storage
        if endpoint or "://" in store.url():  # The run's own endpoint may be known only inside a cluster.
            storage = storage.but(endpoint=endpoint)
        stores = functools.cache(functools.partial(open_store, storage=storage, patient=False))
        return cls(store, run, prepared is not None, files, stores)

    @property
    def list_key(self) -> str:
        return self.files[0].key

    @property
    def is_split(self) -> bool:
        """Whether it is known which windows are held out."""
        return self.list_key == paths.EXAMPLE_LIST


def scan_files(store: Store) -> tuple[Entry, ...]:
    """The list of examples and any report, or nothing if there is no list."""

    def found(*keys: str) -> Iterator[Entry]:
        for key in keys:
            with contextlib.suppress(Missing):
                yield store.stat(key)

    listed = next(found(paths.EXAMPLE_LIST, paths.CANDIDATES), None)
    return (listed, *found(paths.DATASET_REPORT)) if listed else ()


def find_places(root: Store) -> list[FootagePlace]:
    """Lists the folders of `vft prepare`, and then the runs. It looks as far down as `vft list` does."""
    places = (folder.found for folder in walk(root, _find_place) if folder.found)
    return sorted(places, key=lambda place: (not place.is_prepared, place.name))


def _find_place(store: Store, name: str) -> FootagePlace | None:
    for marker in (paths.RUN, PREPARED_RUN):
        if exists(store, marker):
            return FootagePlace(name, store.url(), marker == PREPARED_RUN)
    return None
