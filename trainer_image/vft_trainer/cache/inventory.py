"""Which of a run's entries the cache holds, and what encoders have found out about its clips."""

import contextlib
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from vft.common.prefetch import prefetched
from vft.common.records import Versioned
from vft.runs import migration, record_files
from vft.runs.cache import KeySet
from vft.runs.dataset_report import Problem
from vft.runs.record_files import Damaged
from vft.runs.run_record import Run
from vft.store import Missing, Store
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.data.buckets import buckets_by_set
from vft_trainer.data.example import Example, by_latent_key
from vft_trainer.decoding.media_info import MediaInfo, Rejected

_SPOT_CHECKS = 32


class EncodeFailure(Versioned):
    """Why an entry could not be made. It is cached too, so that no later run takes a GPU to find out."""

    reason: str | None = None
    footage: MediaInfo | None = None
    """The target's true length, if its header promised more."""


class _Receipt(KeySet):
    """Entries that were there when a run on this dataset was sealed. It spares listing a large cache."""

    setbacks: dict[str, EncodeFailure] = {}
    """By their own keys."""


@dataclass(frozen=True)
class CacheStatus:
    examples: list[Example]
    """The examples that are not known to be unusable, each in the bucket that its true length allows."""
    problems: list[Problem]
    replaced: list[Example]
    """The examples that were rejected, or moved to another bucket or other entries, as they were before."""
    missing_latents: dict[str, Example]
    """The keys of targets and conditions, each with an example to encode it from."""
    missing_texts: dict[str, Example]
    """The keys of the captions that the cache lacks, each with an example that needs it."""

    @property
    def missing(self) -> int:
        return len(self.missing_latents) + len(self.missing_texts)


class Inventory:
    def __init__(self, run: Run, cache: Store) -> None:
        self._cache = cache
        self._keys = CacheKeys(run)
        self._sets = run.spec.data.all_sets
        self._buckets = buckets_by_set(run.spec.data, run.scheme())
        self._known = _Receipt()
        self._has_changed = False
        with contextlib.suppress(Missing, Damaged):
            self._known = record_files.load(cache, self._keys.receipt, _Receipt)

    def list_missing_entries(
        self, examples: Sequence[Example], texts: Mapping[str, Example] | None = None
    ) -> CacheStatus:
        """`texts` are the captions to look for, if not those of the usable examples."""
        wanted = self._keys.by_text_key(examples) if texts is None else texts
        self._spot_check([key for example in examples for key in example.latent_keys], list(wanted))
        self._look_up(wanted)
        settled: list[Example | Problem] = list(examples)
        places: Sequence[int] = range(len(examples))
        unsettled = examples
        while unsettled:
            self._look_up((key for example in unsettled for key in example.latent_keys), with_failures=True)
            moved = {}
            for place, example in zip(places, self._in_known_entries(unsettled), strict=True):
                failure = next(filter(None, map(self._failure, example.latent_keys)), None)
                settled[place] = outcome = self.after(failure, example) if failure else example
                if failure and isinstance(outcome, Example):
                    moved[place] = outcome
            places, unsettled = list(moved), list(moved.values())
        usable = [example for example in settled if isinstance(example, Example)]
        if texts is None and len(usable) < len(examples):
            wanted = self._keys.by_text_key(usable)
        lacking = (
            example for example in usable if not all(key in self._known for key in example.latent_keys)
        )
        return CacheStatus(
            examples=usable,
            problems=[problem for problem in settled if isinstance(problem, Problem)],
            replaced=[before for before, after in zip(examples, settled, strict=True) if before is not after],
            missing_latents={
                key: example for key, example in by_latent_key(lacking).items() if key not in self._known
            },
            missing_texts={key: example for key, example in wanted.items() if key not in self._known},
        )

    def after(self, failure: EncodeFailure, example: Example) -> Example | Problem:
        """What becomes of an example. One that is shorter than its header said may fill another bucket."""
        path = self._sets[example.set_index].place(example.path)
        if example.rejected:
            return Problem(path, self._fault_of_pair(example, failure))
        if failure.footage is None:
            return Problem(path, failure.reason or "")
        try:
            bucket = self._buckets[example.set_index].choose(failure.footage, example.target.start)
        except Rejected as rejection:
            return Problem(path, str(rejection))
        if bucket.frames >= example.bucket.frames:
            return Problem(path, "has no frames where its header says that it does")
        return self._keys.in_bucket(example, bucket)

    def record(self, failure: EncodeFailure, latent_key: str) -> None:
        self._cache.write(self._keys.failure(latent_key), record_files.to_json(failure))

    def write_receipt(self) -> None:
        if self._has_changed:
            self._cache.write(self._keys.receipt, self._known.model_dump_json().encode())

    def _in_known_entries(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Where an example's entries are missing, points it at a combined entry, or away from one.

        A combined entry is used where the cache has it, and is never written.
        """
        combined = {
            place: other
            for place, example in enumerate(examples)
            if not all(map(self._is_known, example.latent_keys)) and (other := self._keys.combined(example))
        }
        if not combined:
            return examples
        self._look_up((other.target.key for other in combined.values()), with_failures=True)
        found = list(examples)
        for place, other in combined.items():
            example = examples[place]
            if self._is_known(other.target.key):
                found[place] = example if other == example else other
            elif other == example:
                found[place] = self._keys.in_bucket(example, example.bucket)
        self._look_up((key for place in combined for key in found[place].latent_keys), with_failures=True)
        return found

    def _fault_of_pair(self, pair: Example, failure: EncodeFailure) -> str:
        """`failure` is that of the pair's first entry that has one."""
        preferred, rejected = pair.clips
        reason = failure.reason or "is shorter than its header says"
        if any(map(self._failure, preferred.latent_keys)):
            return reason
        return f"has a rejected clip, {rejected.target.media.path}, that {reason}"

    def _is_known(self, key: str) -> bool:
        return key in self._known or self._failure(key) is not None

    def _failure(self, key: str) -> EncodeFailure | None:
        failure = None if key in self._known else self._known.setbacks.get(self._keys.failure(key))
        return None if failure and migration.is_wrongly_blamed(failure.reason or "") else failure

    def _spot_check(self, *groups: list[str]) -> None:
        """Drops a receipt that is wrong. A cache emptied by hand should not be found out on 64 GPUs."""
        listed = ([key for key in keys if key in self._known] for keys in groups)
        chosen = [key for keys in listed for key in random.sample(keys, min(len(keys), _SPOT_CHECKS // 2))]
        try:
            list(prefetched(self._cache.stat, chosen, ahead=_SPOT_CHECKS))
        except Missing:
            self._cache.delete(self._keys.receipt)
            self._known = _Receipt()

    def _look_up(self, keys: Iterable[str], *, with_failures: bool = False) -> None:
        unknown = {key for key in keys if not self._is_known(key)}
        failure_keys = {self._keys.failure(key) for key in unknown} if with_failures else set()
        present = self._cache.present(unknown | failure_keys)
        self._has_changed |= bool(present)
        self._known.add(present & unknown)
        failed = list(present & failure_keys)
        failures = prefetched(
            lambda key: record_files.find_intact(self._cache, key, EncodeFailure), failed, ahead=32
        )
        self._known.setbacks.update(
            (key, setback) for key, setback in zip(failed, failures, strict=True) if setback
        )
