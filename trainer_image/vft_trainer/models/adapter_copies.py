"""A run's own copy of its frozen adapters, so that nothing which happens to their sources can change it."""

import hashlib
import io
import logging
import posixpath
from collections.abc import Sequence
from typing import Any

from vft.common.errors import Stale, UserError
from vft.runs import paths
from vft.runs.pinned_model import PinnedAdapter
from vft.runs.run_record import Run
from vft.store import Missing, OpenStore, Store, split
from vft_trainer.families import Family
from vft_trainer.models.lora_folder import header_of
from vft_trainer.models.lora_merging import FrozenLora
from vft_trainer.models.lora_pins import SourceFiles, read_frozen

log = logging.getLogger(__name__)


def read_adapters(adapters: Sequence[PinnedAdapter], family: Family, output: Store) -> list[FrozenLora]:
    """Raises Stale if a copy is gone or damaged, which the next scan mends if it can."""
    return [read_frozen(adapter, family, _Copies(adapter, output)) for adapter in adapters]


def keep_copies(run: Run, output: Store, open_store: OpenStore) -> None:
    """Writes each copy that the output lacks, from a fork's parent or else from the adapter's source."""
    parent = run.spec.train.parent
    for adapter in run.adapters:
        for file in adapter.files:
            key, checksum = _key(adapter, file.path), adapter.checksums[file.path]
            if _intact(output, key, checksum):
                continue
            assert file.location
            origins = [*([(parent.run, key)] if parent else []), split(file.location)]
            found = (_intact(open_store(folder), name, checksum) for folder, name in origins)
            if not (content := next(filter(None, found), None)):
                raise UserError(
                    f"{output.url(key)}, the run's copy of {file.location}, is gone or damaged, and that"
                    " file is no longer what the run began with; put either back, or start a new run"
                )
            output.write(key, content)


def warn_of_changed_sources(adapters: Sequence[PinnedAdapter], open_store: OpenStore) -> None:
    for adapter in adapters:
        try:
            SourceFiles(adapter.files, open_store).verify()
        except (Stale, UserError):
            log.warning(
                "Warning: %s, of model.adapters, has changed or cannot be read. The run goes on with its copy"
                " of what that was; only a new run without train.from would read it again",
                adapter.source,
            )


class _Copies:
    """An adapter's files by their pinned paths. Each read is of the pinned content, or raises."""

    def __init__(self, adapter: PinnedAdapter, output: Store) -> None:
        self._adapter = adapter
        self._output = output
        self._last: dict[str, bytes] = {}
        """A file's header and its tensors are asked for in turn, and need only one download."""

    def has(self, key: str) -> bool:
        return key in self._adapter.checksums

    def shown(self, key: str) -> str:
        return self._output.url(_key(self._adapter, key))

    def header(self, key: str) -> tuple[list[str], dict[str, Any]]:
        return header_of(io.BytesIO(self.read(key)), self.shown(key))

    def read(self, key: str) -> bytes:
        adapter = self._adapter
        content = self._last.get(key) or _intact(self._output, _key(adapter, key), adapter.checksums[key])
        if not content:
            raise Stale(f"{self.shown(key)}, the run's copy of {adapter.source}, is gone or damaged")
        self._last = {key: content}
        return content


def _key(adapter: PinnedAdapter, path: str) -> str:
    return f"{paths.ADAPTERS}/{adapter.checksums[path]}{posixpath.splitext(path)[1]}"


def _intact(store: Store, key: str, checksum: str) -> bytes | None:
    """A file's content, if it is there and has that checksum."""
    try:
        content = store.read(key)
    except Missing:
        return None
    return content if hashlib.sha256(content).hexdigest() == checksum else None
