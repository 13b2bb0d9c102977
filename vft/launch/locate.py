"""From what a user calls a run (a resource's name, a job file, or an output's URL or path) to its files."""

from pathlib import Path

from vft.launch.cluster import Resource
from vft.protocol.job_file import load_manifest
from vft.runs import paths, record_files
from vft.runs.run_record import Run
from vft.spec import Storage
from vft.store import Store, default_cache, open_store


def is_resource(run: str) -> bool:
    return not _is_job_file(run) and "/" not in run and run not in {".", ".."}


def open_output(run: str, *, namespace: str | None, endpoint: str | None) -> Store:
    storage = _storage(run, namespace, endpoint)
    return open_store(storage.output, storage, patient=False)


def open_cache(name: str, *, namespace: str | None, endpoint: str | None) -> Store:
    """Opens a run's cache. Here a URL or a path is that of the cache itself."""
    storage = _storage(name, namespace, endpoint)
    location = name if storage.output == name else storage.cache or _cache_in_use(storage)
    return open_store(location, storage, patient=False)


def relative_to_job(storage: Storage, job: Path) -> Storage:
    """The storage with its relative paths starting at the job file."""

    def located(place: str) -> str:
        return place if "://" in place else str(job.parent / Path(place).expanduser())

    return storage.but(output=located(storage.output), cache=storage.cache and located(storage.cache))


def _cache_in_use(storage: Storage) -> str:
    """The cache of a run whose spec names none. If its pool gave it one, only its run.json says so."""
    run = record_files.find_intact(open_store(storage.output, storage, patient=False), paths.RUN, Run)
    return (
        run.spec.storage.cache if run and "://" in run.spec.storage.cache else default_cache(storage.output)
    )


def _is_job_file(run: str) -> bool:
    return run.lower().endswith((".yaml", ".yml"))


def _storage(run: str, namespace: str | None, endpoint: str | None) -> Storage:
    if _is_job_file(run):
        storage = relative_to_job(load_manifest(Path(run)).spec.storage, Path(run))
    else:
        storage = Resource(run, namespace).storage() if is_resource(run) else Storage(output=run)
    return storage.but(endpoint=endpoint or storage.endpoint)
