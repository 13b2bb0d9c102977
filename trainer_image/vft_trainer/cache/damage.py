"""Keeps training from finding a cache's damaged entries one at a time, with a restart for each."""

import contextlib
import logging
from collections.abc import Iterable

from vft.common.errors import Stale
from vft.common.prefetch import prefetched
from vft.common.records import Versioned
from vft.runs import paths, record_files
from vft.runs.own_files import OWN_FILES
from vft.store import Store
from vft.store.links import LinkedFolders
from vft_trainer.cache.entries import read_entry
from vft_trainer.runtime.hashing import short_digest
from vft_trainer.runtime.progress import ProgressReporter

log = logging.getLogger(__name__)

_READS_AT_ONCE = 16


class _Damage(Versioned):
    key: str


def note_damage(output: Store, key: str) -> None:
    output.write(f"{paths.DAMAGE}/{short_digest(key)}.json", record_files.to_json(_Damage(key=key)))


def verify_if_damage_recurs(
    output: Store, cache: Store, keys: Iterable[str], progress: ProgressReporter, *, receipt: str
) -> None:
    """Checks all the entries once two were damaged. That can take hours, which one does not justify."""
    links = LinkedFolders(output)
    listed = (entry.key for entry in output.list(paths.DAMAGE))
    notes = [key for key in listed if OWN_FILES.fullmatch(key) and not links.above(key)]
    if len(notes) < 2:
        return

    def verify(key: str) -> None:
        with contextlib.suppress(Stale):
            read_entry(cache, key)

    distinct = set(keys)
    log.info("%d cache entries were damaged, so all %d of the run's are checked", len(notes), len(distinct))
    cache.delete(receipt)
    for done, _ in enumerate(prefetched(verify, distinct, ahead=_READS_AT_ONCE), start=1):
        progress.count(done, len(distinct), "cache entries")
    for note in notes:
        output.delete(note)
