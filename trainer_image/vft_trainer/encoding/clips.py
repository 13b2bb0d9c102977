"""Decodes clips ahead of the encoder, and groups them into batches of one bucket."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from vft import stages
from vft.prefetch import prefetched
from vft.runfiles import Problem
from vft.spec import Bucket
from vft_trainer.data.footage import Footage, Pixels, Rejected
from vft_trainer.data.inventory import Inventory, Setback
from vft_trainer.data.layouts.files import media_root
from vft_trainer.data.media import Media, MediaReader
from vft_trainer.data.samples import Sample
from vft_trainer.pod import Pod

log = logging.getLogger(__name__)

_MOST_BYTES_AHEAD = 3 << 30


@dataclass(frozen=True)
class Clip:
    sample: Sample
    frames: Pixels
    picture: Pixels


class DecodedClips:
    def __init__(
        self, pod: Pod, inventory: Inventory, samples: list[Sample], batch_size: Callable[[Bucket], int]
    ) -> None:
        data = pod.run.spec.data
        self._reader, self._inventory = MediaReader(pod.store(media_root(data)), data), inventory
        self.samples = sorted(samples, key=lambda sample: (sample.frames, sample.height, sample.width))
        self._batch_size, self.seconds_waited = batch_size, 0.0
        largest = max(3 * bucket.frames * bucket.height * bucket.width for bucket in data.buckets)
        wanted = stages.cpu_count() + 2 * max(map(batch_size, data.buckets))
        # Decoding starts here, so the first clips are ready by the time that the VAE is.
        self._decoded = prefetched(
            self._decode, self.samples, ahead=max(min(wanted, _MOST_BYTES_AHEAD // largest), 2)
        )

    def __iter__(self) -> Iterator[list[Clip] | Problem]:
        batch: list[Clip] = []
        for clip in self._timed():
            if isinstance(clip, Problem):
                log.warning("Rejected: %s %s", clip.path, clip.reason)
                yield clip
                continue
            if batch and batch[0].frames.shape != clip.frames.shape:
                yield batch
                batch = []
            batch.append(clip)
            if len(batch) == self._batch_size(clip.sample.bucket):
                yield batch
                batch = []
        if batch:
            yield batch

    def _timed(self) -> Iterator[Clip | Problem]:
        since = time.monotonic()
        for clip in self._decoded:
            self.seconds_waited += time.monotonic() - since
            yield clip
            since = time.monotonic()

    def _decode(self, sample: Sample) -> Clip | Problem:
        """It comes back in a shorter bucket if its header promised too much."""
        try:
            frames = self._reader.decode(sample.media, sample.bucket, sample.start)
            if not isinstance(frames, Footage):
                return Clip(
                    sample, frames, self._picture(sample, sample.picture) if sample.picture else frames[:1]
                )
            setback = Setback(footage=frames)
        except Rejected as rejection:
            setback = Setback(reason=str(rejection))
        self._inventory.record(setback, sample)
        outcome = self._inventory.after(setback, sample)
        return outcome if isinstance(outcome, Problem) else self._decode(outcome)

    def _picture(self, sample: Sample, picture: Media) -> Pixels:
        try:
            pixels = self._reader.decode(picture, sample.bucket.but(frames=1))
            if isinstance(pixels, Footage):
                raise Rejected("has no frames")
        except Rejected as rejection:
            raise Rejected(f"has a picture, {picture.path}, that {rejection}") from rejection
        return pixels
