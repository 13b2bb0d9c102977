"""Decodes what the missing cache entries are made from, ahead of the encoder, and batches the targets."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from vft.common import pod_environment
from vft.common.prefetch import prefetched
from vft.runs.dataset_report import Problem
from vft.spec import Bucket
from vft_trainer.cache.inventory import EncodeFailure, Inventory
from vft_trainer.data.example import Example
from vft_trainer.decoding.audio import Waveform
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.families.encoders import AudioEncoder
from vft_trainer.families.tasks.base import Role

log = logging.getLogger(__name__)

_MOST_BYTES_AHEAD = 3 << 30


@dataclass(frozen=True)
class Decoded:
    """The pixels of one cache entry: a target's, or those of a condition and of any that are joined to it."""

    key: str
    example: Example
    target: Pixels | None
    conditions: Mapping[Role, Pixels | Waveform]


@dataclass
class DecoderPool:
    reader: ExampleReader
    inventory: Inventory
    roles: Sequence[Role]
    missing: Mapping[str, Example]
    batch_size: Callable[[Bucket], int]
    claim: Callable[[Sequence[str]], bool]

    def __post_init__(self) -> None:
        """Starts decoding, so that the first clips are ready by the time that the VAE is."""
        self._roles_by_name = {role.name: role for role in self.roles}
        self.seconds_waited = 0.0
        keys = sorted(self.missing, key=lambda key: self.missing[key].bucket.shape)
        work = [(example, list(its)) for example, its in itertools.groupby(keys, self.missing.__getitem__)]
        self.buckets = [example.bucket for example, _ in work]
        """That of each example to be decoded."""
        distinct = set(self.buckets)
        listed = {role for example, _ in work for role in example.conditions}
        clips = 1 + sum(role.is_video for role in self.roles if role.name in listed)
        largest = max(
            (3 * clips * bucket.frames * bucket.height * bucket.width for bucket in distinct), default=1
        )
        wanted = pod_environment.cpu_count() + 2 * max(map(self.batch_size, distinct), default=0)
        ahead = max(min(wanted, _MOST_BYTES_AHEAD // largest), 2)
        self._decoded = prefetched(lambda item: self._decode_if_ours(*item), work, ahead=ahead)

    def __iter__(self) -> Iterator[list[Decoded] | None]:
        """Batches of one bucket, and None for each entry that was rejected or is another run's.

        Conditions come alone.
        """
        batch: list[Decoded] = []
        for entry in self._timed():
            if entry is None or entry.target is None:
                yield [entry] if entry else None
                continue
            if batch and batch[0].example.bucket != entry.example.bucket:
                yield batch
                batch = []
            batch.append(entry)
            if len(batch) == self.batch_size(entry.example.bucket):
                yield batch
                batch = []
        if batch:
            yield batch

    def _timed(self) -> Iterator[Decoded | None]:
        since = time.monotonic()
        for entries in self._decoded:
            self.seconds_waited += time.monotonic() - since
            yield from entries
            since = time.monotonic()

    def _decode_if_ours(self, example: Example, keys: list[str]) -> list[Decoded | None]:
        return self._decode(example, keys) if self.claim(keys) else [None] * len(keys)

    def _decode(self, example: Example, keys: list[str]) -> list[Decoded | None]:
        """Decodes these entries of an example, and its target at most once for all of them."""
        from_target = [key for key in keys if _is_from_target(example, key)]
        frames = self._frames(example) if from_target else None
        if not isinstance(frames, EncodeFailure):
            return [self._entry(example, key, frames) for key in keys]
        # Other examples may be counting on its listed conditions.
        listed = [self._entry(example, key, None) for key in keys if key not in from_target]
        if moved := self._record(frames, example, from_target[0]):
            return [*listed, *self._decode(moved, moved.latent_keys)]
        return [*listed, *(None for _ in from_target)]

    def _frames(self, example: Example) -> Pixels | EncodeFailure:
        try:
            frames = self.reader.target(example)
        except Rejected as rejection:
            return EncodeFailure(reason=str(rejection))
        return EncodeFailure(footage=frames) if isinstance(frames, MediaInfo) else frames

    def _entry(self, example: Example, key: str, frames: Pixels | None) -> Decoded | None:
        try:
            roles = map(self._roles_by_name.__getitem__, example.conditions_in(key))
            conditions = {role: self._condition(role, example, frames) for role in roles}
        except Rejected as rejection:
            self._record(EncodeFailure(reason=str(rejection)), example, key)
            return None
        return Decoded(key, example, frames if key == example.target.key else None, conditions)

    def _condition(self, role: Role, example: Example, frames: Pixels | None) -> Pixels | Waveform:
        if isinstance(role.encoder, AudioEncoder):
            return self.reader.audio(example, role.encoder)
        if example.conditions[role.name].media:
            return self.reader.condition(example, role)
        assert frames is not None
        return frames[role.target_frames]

    def _record(self, failure: EncodeFailure, example: Example, key: str) -> Example | None:
        """Records a failure, and gives the example in a shorter bucket if there is one that it fills."""
        self.inventory.record(failure, key)
        outcome = self.inventory.after(failure, example)
        if isinstance(outcome, Problem):
            log.warning("Rejected: %s %s", outcome.path, outcome.reason)
            return None
        return outcome


def _is_from_target(example: Example, key: str) -> bool:
    return key == example.target.key or any(
        not condition.media for condition in example.conditions_in(key).values()
    )
