"""The cache's folders, the lists by which runs hold on to entries, and collecting the rest."""

import bisect
import hashlib
import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from vft.common.errors import UserError
from vft.common.formatting import counted, printable, size
from vft.common.records import Record, Versioned
from vft.runs import record_files
from vft.store import Entry, Store
from vft.store.folder import without_draft_mark
from vft.store.links import LinkedFolders

LATENTS, TEXTS, ANALYSES, CAPTIONS, MODELS, SAMPLES, SCANS, LISTS = KINDS = tuple(
    f"v1/{kind}"
    for kind in ("latents", "texts", "analyses", "captions", "models", "samples", "scans", "lists")
)
RECEIPTS = "receipts"
"""In a dataset's folder under SCANS: files that vouch for the presence of entries."""

_HASH = "[0-9a-f]{32}"
_NAMES = {
    LATENTS: rf"{_HASH}/\d+x\d+x\d+(-tiled)?/{_HASH}\.(safetensors|setback-[\d.]+s\.json)",
    TEXTS: rf"{_HASH}/{_HASH}\.safetensors",
    ANALYSES: rf"{_HASH}\.(npz|failure-[\d.]+s\.json)",
    CAPTIONS: rf"{_HASH}/{_HASH}\.json",
    MODELS: "[0-9a-f]{64}",
    SAMPLES: rf"(records/{_HASH}\.json|(previews/)?{_HASH}\.(mp4|png|jpg))",
    SCANS: rf"{_HASH}/({RECEIPTS}/{_HASH}\.json|[a-z]+(-[0-9a-f]+)?/{_HASH}\.parquet)",
    LISTS: rf"{_HASH}\.(json|claim)",
}
CACHE_FILES = re.compile("|".join(f"{kind}/{names}" for kind, names in _NAMES.items()))
"""All that any release writes into a cache. Anything else there is a user's, and is never deleted."""
_TELLING_KINDS = (LATENTS, TEXTS, SCANS)
"""The kinds whose paths prove a folder to be a cache. Other programs also name files by a bare hash."""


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
    """The folder of the run's first set under SCANS."""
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
    left_alone: Usage
    """Files that are never collected: those of other names, links, and all behind a link."""
    runs: list[ReferencingRun]
    """The runs that have recently renewed their lists of entries."""
    collected: bool

    def lines(self) -> Iterator[str]:
        yield f"{'':8}{'files':>16}{'size':>12}{'unused files':>16}{'size':>12}"
        for kind, stored in self.stored.items():
            cells = (f"{usage.files:16,}{size(usage.bytes):>12}" for usage in (stored, self.unused[kind]))
            yield f"{kind:8}{''.join(cells)}"
        yield ""
        for run in self.runs:
            yield f"Needed on {run.renewed:%Y-%m-%d} by {printable(run.output)}"
        if self.left_alone.files:
            others = f"{counted(self.left_alone.files, 'file')} ({size(self.left_alone.bytes)})"
            yield f"Left alone, as linked or not written by a run: {others}"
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
    stored, others = _list_files(cache)
    unused = {kind: [entry for entry in stored[kind] if entry.modified < cutoff] for kind in KINDS}
    runs = []
    for entry in (*stored[LISTS], *(entry for entry in others if entry.key.startswith(LISTS))):
        if entry.modified >= cutoff and entry.key.endswith(".json") and CACHE_FILES.fullmatch(entry.key):
            references = record_files.load(cache, entry.key, CacheReferences)
            runs.append(
                ReferencingRun(output=references.output, renewed=datetime.fromtimestamp(entry.modified, UTC))
            )
            scans = (references.scans, *references.other_scans)
            for kind, entries in unused.items():
                unused[kind] = [e for e in entries if e.key not in references and not e.key.startswith(scans)]
    if collect and any(unused.values()):
        # Receipts go first, as they may vouch for what is about to be deleted.
        receipts = [entry.key for entry in stored[SCANS] if f"/{RECEIPTS}/" in entry.key]
        # The files that prove it a cache go last, so that a collection which breaks off can be repeated.
        in_order = sorted(KINDS, key=lambda kind: kind in _TELLING_KINDS)
        with ThreadPoolExecutor(32) as pool:
            for keys in (receipts, [entry.key for kind in in_order for entry in unused[kind]]):
                for start in range(0, len(keys), 1000):
                    list(pool.map(cache.delete, keys[start : start + 1000]))
    return CacheUsage(
        stored={kind.removeprefix("v1/"): Usage.of(entries) for kind, entries in stored.items()},
        unused={kind.removeprefix("v1/"): Usage.of(entries) for kind, entries in unused.items()},
        left_alone=Usage.of(others),
        runs=sorted(runs, key=lambda run: run.renewed, reverse=True),
        collected=collect,
    )


def _list_files(cache: Store) -> tuple[dict[str, list[Entry]], list[Entry]]:
    """The cache's own files by kind, and the others in its folders. Raises if it is no cache."""
    links = LinkedFolders(cache)
    own: dict[str, list[Entry]] = {kind: [] for kind in KINDS}
    others: list[Entry] = []
    is_cache = False
    for kind in KINDS:
        for entry in cache.list(kind):
            has_our_name = bool(CACHE_FILES.fullmatch(without_draft_mark(entry.key)))
            is_cache |= has_our_name and kind in _TELLING_KINDS
            # Another cache may share a linked folder, and its lists are not here. With all of v1, they are.
            is_linked = set(links.above(entry.key)) - {"v1"} or cache.is_link(entry.key)
            (own[kind] if has_our_name and not is_linked else others).append(entry)
    if not is_cache and not any(_is_list(cache, entry.key) for entry in own[LISTS]):
        raise UserError(f"{cache.url()} is no cache, or an empty one")
    return own, others


def _is_list(cache: Store, key: str) -> bool:
    return key.endswith(".json") and record_files.find_intact(cache, key, CacheReferences) is not None
