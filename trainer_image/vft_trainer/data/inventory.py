"""Which of a run's entries the cache holds, and what encoders have found out about its clips."""

import contextlib
import random
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from vft import runfiles
from vft.cache import KeySet
from vft.prefetch import prefetched
from vft.records import Versioned
from vft.runfiles import Damaged, Problem, Run
from vft.store import Missing, Store
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.footage import Footage, Rejected
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample

_SPOT_CHECKS = 32
_WRONGLY_BLAMED = re.compile(r"crashed its decoder \((Killed|Terminated|Interrupt|Hangup|exit)|\(MemoryError")
"""Release 0.1.0 held it against a clip when its decoder was killed or had no memory."""


class Setback(Versioned):
    """Why a latent could not be made. It is cached too, so that no later run takes a GPU to find out."""

    reason: str | None = None
    footage: Footage | None = None
    """The truth, if the header promised more."""


class _Receipt(KeySet):
    """Entries that were there when a run on this dataset was sealed. It spares listing a large cache."""

    setbacks: dict[str, Setback] = {}


@dataclass(frozen=True)
class Stock:
    samples: list[Sample]
    """Those that are not known to be unusable, each in the bucket that its true length allows."""
    problems: list[Problem]
    moved: list[Sample]
    """Those that had a setback, as they were before it."""
    lacking_clips: list[Sample]
    lacking_texts: list[str]

    @property
    def lacking(self) -> int:
        return len(self.lacking_clips) + len(self.lacking_texts)


class Inventory:
    def __init__(self, run: Run, cache: Store) -> None:
        self._cache, self._keys = cache, CacheKeys(run)
        self._buckets = Buckets(run.spec.data, run.scheme().still_buckets)
        self._known, self._has_news = _Receipt(), False
        with contextlib.suppress(Missing, Damaged):
            self._known = runfiles.load(cache, self._keys.receipt, _Receipt)

    def take_stock(self, samples: Sequence[Sample], texts: Collection[str]) -> Stock:
        """`texts` are cache keys."""
        self._spot_check([sample.latent_key for sample in samples], list(texts))
        self._look_up(texts)
        settled: list[Sample | Problem] = list(samples)
        in_doubt = dict(enumerate(samples))
        while in_doubt:
            self._look_up([sample.latent_key for sample in in_doubt.values()], with_setbacks=True)
            moved = {
                place: self.after(setback, sample)
                for place, sample in in_doubt.items()
                if (setback := self._setback(sample.latent_key))
            }
            for place, outcome in moved.items():
                settled[place] = outcome
            in_doubt = {place: outcome for place, outcome in moved.items() if isinstance(outcome, Sample)}
        usable = [each for each in settled if isinstance(each, Sample)]
        return Stock(
            samples=usable,
            problems=[each for each in settled if isinstance(each, Problem)],
            moved=[before for before, after in zip(samples, settled, strict=True) if before is not after],
            lacking_clips=list({s.latent_key: s for s in usable if s.latent_key not in self._known}.values()),
            lacking_texts=[key for key in texts if key not in self._known],
        )

    def after(self, setback: Setback, sample: Sample) -> Sample | Problem:
        """A clip that is shorter than its header said may still fill another bucket."""
        if setback.footage is None:
            return Problem(sample.path, setback.reason or "")
        try:
            bucket = self._buckets.choose(setback.footage, sample.start)
        except Rejected as rejection:
            return Problem(sample.path, str(rejection))
        if bucket.frames >= sample.frames:
            return Problem(sample.path, "has no frames where its header says that it does")
        key = self._keys.latent(sample.media, sample.start, sample.picture, bucket)
        return replace(sample, **bucket.model_dump(), latent_key=key)

    def record(self, setback: Setback, sample: Sample) -> None:
        self._cache.write(self._keys.setback(sample.latent_key), runfiles.to_json(setback))

    def write_receipt(self) -> None:
        if self._has_news:
            self._cache.write(self._keys.receipt, self._known.model_dump_json().encode())

    def _setback(self, key: str) -> Setback | None:
        setback = None if key in self._known else self._known.setbacks.get(self._keys.setback(key))
        return None if setback and _WRONGLY_BLAMED.search(setback.reason or "") else setback

    def _spot_check(self, *groups: list[str]) -> None:
        """Someone may have emptied the cache by hand, and that should not be found out on 64 GPUs."""
        vouched = ([key for key in keys if key in self._known] for keys in groups)
        chosen = [key for keys in vouched for key in random.sample(keys, min(len(keys), _SPOT_CHECKS // 2))]
        try:
            list(prefetched(self._cache.stat, chosen, ahead=_SPOT_CHECKS))
        except Missing:
            self._cache.delete(self._keys.receipt)
            self._known = _Receipt()

    def _look_up(self, keys: Collection[str], *, with_setbacks: bool = False) -> None:
        unknown = {key for key in keys if key not in self._known and not self._setback(key)}
        notes = {self._keys.setback(key) for key in unknown} if with_setbacks else set()
        present = self._cache.present(unknown | notes)
        self._has_news |= bool(present)
        self._known.add(present & unknown)
        noted = list(present & notes)
        setbacks = prefetched(lambda key: runfiles.find_intact(self._cache, key, Setback), noted, ahead=32)
        self._known.setbacks.update((key, each) for key, each in zip(noted, setbacks, strict=True) if each)
