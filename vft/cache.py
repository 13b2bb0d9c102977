"""The cache's folders, the lists by which runs hold on to entries, and collecting the rest."""

import bisect
import hashlib
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from vft import runfiles
from vft.errors import UserError
from vft.formatting import printable, size
from vft.records import Record, Versioned
from vft.store import Entry, Store

LATENTS, TEXTS, ANALYSES, CAPTIONS, MODELS, SCANS, LISTS = KINDS = tuple(
    f"v1/{kind}" for kind in ("latents", "texts", "analyses", "captions", "models", "scans", "lists")
)
RECEIPTS = "receipts"
"""In a dataset's folder under SCANS: files that vouch for the presence of entries."""


def _key_hash(key: str) -> int:
    """A hash of 53 bits, which any JSON reader keeps. An entry and the notes on it share one."""
    folder, _, name = key.rpartition("/")
    stem = os.fsencode(f"{folder}/{name.partition('.')[0]}")
    return int.from_bytes(hashlib.sha256(stem).digest()[:7]) >> 3


class KeySet(Versioned):
    """A set of cache keys, stored as hashes at a third of the size.

    A collision keeps an entry too long, or has it encoded late.
    """

    hashes: list[int] = []
    """In order."""

    def add(self, keys: Iterable[str]) -> None:
        self.hashes.extend(map(_key_hash, keys))
        self.hashes.sort()
        self.hashes[:] = (number for number, _ in itertools.groupby(self.hashes))

    def __contains__(self, key: str) -> bool:
        place = bisect.bisect_left(self.hashes, number := _key_hash(key))
        return self.hashes[place : place + 1] == [number]


class CacheReferences(KeySet):
    """The entries that one run needs. Writing the file again renews it."""

    output: str
    scans: str
    """Its first set's folder under SCANS."""
    other_scans: list[str] = []


class Usage(Record):
    files: int
    bytes: int

    @classmethod
    def of(cls, entries: list[Entry]) -> "Usage":
        return cls(files=len(entries), bytes=sum(entry.size for entry in entries))


class ReferencingRun(Record):
    output: str
    renewed: datetime


class CacheUsage(Record):
    stored: dict[str, Usage]
    unused: dict[str, Usage]
    runs: list[ReferencingRun]
    """Those whose lists were renewed recently."""
    collected: bool

    def lines(self) -> Iterator[str]:
        yield f"{'':8}{'files':>16}{'size':>12}{'unused files':>16}{'size':>12}"
        for kind, stored in self.stored.items():
            cells = (f"{usage.files:16,}{size(usage.bytes):>12}" for usage in (stored, self.unused[kind]))
            yield f"{kind:8}{''.join(cells)}"
        yield ""
        for run in self.runs:
            yield f"Needed on {run.renewed:%Y-%m-%d} by {printable(run.output)}"
        freed = size(sum(usage.bytes for usage in self.unused.values()))
        if not any(usage.files for usage in self.unused.values()):
            yield "There is nothing to collect."
        else:
            yield (
                f"Deleted {freed}."
                if self.collected
                else f"Nothing was deleted; --collect would free {freed}."
            )


def measure_usage(cache: Store, *, days: float, collect: bool = False) -> CacheUsage:
    """Counts what is stored and what is unused, and with `collect` deletes the latter.

    A file is unused if it is older than `days`, and no list that is younger names it.
    """
    cutoff = time.time() - days * 86400
    # The lists come last, so that a run which starts during the long listings is heard.
    stored = {kind: list(cache.list(kind)) for kind in KINDS}
    if not any(stored.values()):
        raise UserError(f"{cache.url()} is no cache, or an empty one")
    unused = {kind: [entry for entry in stored[kind] if entry.modified < cutoff] for kind in KINDS}
    runs = []
    for entry in stored[LISTS]:
        if entry.modified >= cutoff and entry.key.endswith(".json"):
            references = runfiles.load(cache, entry.key, CacheReferences)
            runs.append(
                ReferencingRun(output=references.output, renewed=datetime.fromtimestamp(entry.modified, UTC))
            )
            scans = (references.scans, *references.other_scans)
            for kind, entries in unused.items():
                unused[kind] = [e for e in entries if e.key not in references and not e.key.startswith(scans)]
    if collect and any(unused.values()):
        # Receipts go first, as they may vouch for what is about to be deleted.
        receipts = [entry.key for entry in stored[SCANS] if f"/{RECEIPTS}/" in entry.key]
        with ThreadPoolExecutor(32) as pool:
            for keys in (receipts, [entry.key for entries in unused.values() for entry in entries]):
                for start in range(0, len(keys), 1000):
                    list(pool.map(cache.delete, keys[start : start + 1000]))
    return CacheUsage(
        stored={kind.removeprefix("v1/"): Usage.of(entries) for kind, entries in stored.items()},
        unused={kind.removeprefix("v1/"): Usage.of(entries) for kind, entries in unused.items()},
        runs=sorted(runs, key=lambda run: run.renewed, reverse=True),
        collected=collect,
    )
