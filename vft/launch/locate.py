"""From what a user calls a run (a resource's name, a job file, or an output's URL or path) to its files."""

from pathlib import Path

from vft.launch.cluster import Resource
from vft.protocol.job_file import load_manifest
from vft.runs import paths, record_files
from vft.runs.run_record import Run
from vft.spec import Storage
from vft.store import Store, default_cache, open_store


def locate(run: str, namespace: str | None) -> Resource | Storage:
    """The resource of that name, or the storage that a job file or an output's location stands for."""
    if run.lower().endswith((".yaml", ".yml")):
        return starting_at(load_manifest(Path(run)).run_spec.storage, Path(run).parent)
    return Storage(output=run) if "/" in run or run in {".", ".."} else Resource(run, namespace)


def open_output(place: Resource | Storage, *, endpoint: str | None) -> Store:
    storage = _storage(place, endpoint)
    return open_store(storage.output, storage, patient=False)


def storage_of_run(place: Resource | Storage, *, endpoint: str | None) -> Storage:
    """Where the run's weights and footage are found. Raises if a resource only names another run's output."""
    storage = _storage(place, endpoint)
    if isinstance(place, Resource):
        place.refuse_anothers_files(open_output(storage, endpoint=None))
    return storage


def open_cache(name: str, *, namespace: str | None, endpoint: str | None) -> Store:
    """Opens a run's cache. Here a URL or a path is that of the cache itself."""
    storage = _storage(locate(name, namespace), endpoint)
    location = name if storage.output == name else storage.cache or _cache_in_use(storage)
    return open_store(location, storage, patient=False)


def starting_at(storage: Storage, folder: Path) -> Storage:
    """The storage with its relative paths starting at this folder."""

    def located(place: str) -> str:
        return place if "://" in place else str(folder / Path(place).expanduser())

    return storage.but(output=located(storage.output), cache=storage.cache and located(storage.cache))


def _cache_in_use(storage: Storage) -> str:
    """The cache of a run whose spec names none. If its pool gave it one, only its run.json says so."""
    run = record_files.find_intact(open_store(storage.output, storage, patient=False), paths.RUN, Run)
    return (
        run.spec.storage.cache if run and "://" in run.spec.storage.cache else default_cache(storage.output)
    )


def _storage(place: Resource | Storage, endpoint: str | None) -> Storage:
    storage = place.storage() if isinstance(place, Resource) else place
    return storage.but(endpoint=endpoint or storage.endpoint)
