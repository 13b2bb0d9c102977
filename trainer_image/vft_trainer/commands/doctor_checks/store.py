"""Whether a job's store does all that a run relies on."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator

from vft.common.errors import ExplainedError
from vft.spec import Spec, Storage
from vft.store import Store, default_cache, open_store
from vft.store.base import no_conditional_writes_warning
from vft_trainer.commands.doctor_checks.check import Check, failed, passed
from vft_trainer.data.source import split_source

_BYTES = 8 << 20


def checks(spec: Spec) -> Iterator[Check]:
    """Checks the data, the output and the cache. Relative paths start at the working directory."""
    storage = spec.storage
    for index, source in enumerate(spec.data.sources):
        yield _readable(f"store: set {index}" if spec.data.sets else "store: data", source, storage)
    yield _writable("store: output", storage.output, storage)
    yield _writable("store: cache", storage.cache or default_cache(storage.output), storage)


def _readable(name: str, source: str, storage: Storage) -> Check:
    folder, file = split_source(source)
    try:
        store = open_store(folder, storage, patient=False)
        entry = store.stat(file) if file else next((listed for listed in store.list() if listed.size), None)
        if entry is None:
            return failed(name, f"{store.url()} does not exist or is empty; check data.source")
        store.open(entry).read(1)
    except ExplainedError as error:
        return failed(name, str(error))
    return passed(name, f"{store.url()} can be read")


def _writable(name: str, location: str, storage: Storage) -> Check:
    key = f".doctor-{uuid.uuid4().hex}/probe"
    try:
        store = open_store(location, storage, patient=False)
        if not store.check_writable():
            return failed(name, no_conditional_writes_warning(store))
        try:
            return _round_trip(name, store, key)
        finally:
            with contextlib.suppress(ExplainedError):
                store.delete(key)
    except ExplainedError as error:
        return failed(name, str(error))


def _round_trip(name: str, store: Store, key: str) -> Check:
    content = os.urandom(_BYTES)
    started = time.monotonic()
    store.create(key, content)
    written = time.monotonic()
    is_whole = store.read(key) == content
    up, down = (_BYTES / seconds / 1e6 for seconds in (written - started, time.monotonic() - written))
    if not is_whole or key not in {entry.key for entry in store.list(key.partition("/")[0])}:
        return failed(name, f"{store.url()} does not show at once what was written; use a consistent store")
    return passed(
        name,
        f"{store.url()} honours conditional writes; one request moves {up:,.0f} MB/s up, {down:,.0f} down",
    )
