"""A run's sample list in the cache, which keeps `vft cache --collect` away from its entries."""

import contextlib
import logging
import threading
from collections.abc import Iterable, Iterator

from vft.cache import CacheReferences
from vft.errors import ExplainedError
from vft.runfiles import Run
from vft.store import Store, absolute
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample
from vft_trainer.models.mirror import mirror_key

log = logging.getLogger(__name__)

SECONDS_BETWEEN_RENEWALS = 6 * 3600


def hold(run: Run, samples: Iterable[Sample], cache: Store) -> None:
    keys = CacheKeys(run)
    held = CacheReferences(output=absolute(run.spec.storage.output), scans=keys.scans)
    held.add(key for sample in samples for key in (sample.latent_key, sample.text_key))
    held.add([keys.text(""), *(map(mirror_key, run.model.files) if run.model.commit else ())])
    cache.write(keys.sample_list, held.model_dump_json().encode())


@contextlib.contextmanager
def renewing(run: Run, cache: Store) -> Iterator[None]:
    key, over = CacheKeys(run).sample_list, threading.Event()

    def renew() -> None:
        while True:
            try:
                cache.write(key, cache.read(key))
            except ExplainedError as error:
                log.warning("The run's sample list in the cache was not renewed: %s", error)
            if over.wait(SECONDS_BETWEEN_RENEWALS):
                return

    threading.Thread(target=renew, daemon=True).start()
    try:
        yield
    finally:
        over.set()
