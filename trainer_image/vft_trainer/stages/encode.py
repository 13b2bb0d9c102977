"""Fills this pod's share of the cache. Pods are independent, and a killed one loses only what is in flight.

Clips are fetched and decoded ahead of the encoder, and entries are uploaded behind it.
"""

import collections
import logging
import time
import uuid
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from vft import paths, runfiles
from vft.errors import UserError
from vft.runfiles import EncodeStats
from vft_trainer.data.entries import add_entry
from vft_trainer.data.inventory import Inventory
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import load_samples
from vft_trainer.devices import claim_device, keep_to_one_core
from vft_trainer.encoding.clips import DecodedClips
from vft_trainer.encoding.encoders import Encoded, Encoders
from vft_trainer.fast.selector import FastPathSelector
from vft_trainer.pod import Pod

log = logging.getLogger(__name__)

_UPLOADS_AT_ONCE = 16


def run(pod: Pod) -> None:
    encoders = Encoders(pod, claim_device(pod))
    inventory = Inventory(pod.run, pod.store(pod.run.spec.storage.cache))
    samples = load_samples(pod.output, paths.CANDIDATES)
    captions, mine = CacheKeys(pod.run).captions(samples), slice(pod.index, None, pod.request.pods)
    # Entries are dealt out before the cache is consulted, so pods agree without talking to each other.
    clips = list({sample.latent_key: sample for sample in samples}.values())
    stock = inventory.take_stock(clips[mine], list(captions)[mine])
    decoded = DecodedClips(pod, inventory, stock.lacking_clips, encoders.batch_size)
    with torch.inference_mode(), _Uploads(pod, stock.lacking, encoders.fast_paths) as uploads:
        uploads.add("texts_encoded", encoders.texts({key: captions[key] for key in stock.lacking_texts}))
        uploads.add("latents_encoded", encoders.latents(decoded))
    waited = decoded.seconds_waited + uploads.seconds_waited
    log.info("The encoders worked for %.1f s, and waited for %.1f s", encoders.seconds_worked, waited)


class _Uploads:
    """Counts what this pod has added, in a file that at most one request at a time is writing."""

    def __init__(self, pod: Pod, total: int, fast_paths: FastPathSelector) -> None:
        self._pod, self._total, self._fast_paths = pod, total, fast_paths
        self._cache, self._key = (
            pod.store(pod.run.spec.storage.cache),
            f"{paths.ENCODE_STATS}/{uuid.uuid4().hex}.json",
        )
        self._threads = ThreadPoolExecutor(_UPLOADS_AT_ONCE + 1, initializer=keep_to_one_core)
        self._done, self.seconds_waited = 0, 0.0
        self._pending: collections.deque[tuple[str, Future[bool]]] = collections.deque()
        self._added: collections.Counter[str] = collections.Counter()
        self._tallying = self._threads.submit(lambda: None)

    def __enter__(self) -> "_Uploads":
        return self

    def __exit__(self, *details: object) -> None:
        """What is encoded is kept, also when the next clip has ended the stage."""
        self._threads.shutdown()
        for kind, upload in self._pending:
            self._added[kind] += not upload.exception() and upload.result()
        self._write_tally()
        for _, upload in self._pending:
            upload.result()
        self._report(len(self._pending))

    def add(self, kind: str, entries: Iterable[Encoded | None]) -> None:
        """None stands for a rejected clip."""
        for entry in entries:
            self._pending.append((kind, self._threads.submit(self._upload, entry)))
            since = time.monotonic()
            self._settle(leaving=_UPLOADS_AT_ONCE)
            self.seconds_waited += time.monotonic() - since

    def _settle(self, *, leaving: int) -> None:
        while self._pending and (len(self._pending) > leaving or self._pending[0][1].done()):
            kind, upload = self._pending.popleft()
            self._added[kind] += upload.result()
            self._report(1)
            if self._tallying.done():
                self._tallying = self._threads.submit(self._write_tally)

    def _report(self, more: int) -> None:
        self._done += more
        self._pod.report(self._done, self._total, unit="cache entries", saved=self._done)

    def _upload(self, entry: Encoded | None) -> bool:
        if entry is None:
            return False
        if not all(tensor.isfinite().all() for tensor in entry.tensors.values()):
            raise UserError(
                f"the encoder's output for {entry.origin} is not finite; check its weights and its precision"
            )
        return add_entry(self._cache, entry.key, entry.tensors)

    def _write_tally(self) -> None:
        stats = EncodeStats.model_validate(dict(self._added)).but(
            fast_paths=dict(self._fast_paths.chosen), fast_path_timings=dict(self._fast_paths.timings)
        )
        self._pod.output.write(self._key, runfiles.to_json(stats))
