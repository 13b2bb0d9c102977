"""Fills this pod's share of the cache. Pods are independent, and a killed one loses one entry's work."""

import logging
import uuid
from collections.abc import Iterator
from functools import partial

import torch

from vft import layout, runfiles
from vft.errors import UserError
from vft.runfiles import Problem, Tally
from vft_trainer.data.entries import add_entry
from vft_trainer.data.footage import Footage, Pixels, Rejected
from vft_trainer.data.inventory import Inventory, Setback
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.layouts.files import media_root
from vft_trainer.data.media import MediaReader
from vft_trainer.data.samples import Sample, load_samples
from vft_trainer.devices import DTYPES, claim_device
from vft_trainer.families import family_of
from vft_trainer.families.base import Tensors
from vft_trainer.models.local import component_folder
from vft_trainer.pod import Pod
from vft_trainer.prefetch import prefetched

log = logging.getLogger(__name__)

_CLIPS_AHEAD = 3


def run(pod: Pod) -> None:
    encoder = _Encoder(pod, claim_device(pod))
    samples = load_samples(pod.output, layout.CANDIDATES)
    captions, mine = CacheKeys(pod.run).captions(samples), slice(pod.index, None, pod.task.pods)
    # Entries are dealt out before the cache is consulted, so pods agree without talking to each other.
    clips = list({sample.latent_key: sample for sample in samples}.values())
    stock = encoder.inventory.take_stock(clips[mine], list(captions)[mine])
    work = [
        encoder.texts({key: captions[key] for key in stock.lacking_texts}),
        encoder.latents(stock.lacking_clips),
    ]
    tally_key = f"{layout.TALLIES}/{uuid.uuid4().hex}.json"
    added, done = {"texts_encoded": 0, "latents_encoded": 0}, 0
    with torch.inference_mode():
        for kind, entries in zip(added, work, strict=True):
            for is_new in entries:
                added[kind] += is_new
                done += 1
                pod.output.write(tally_key, runfiles.to_json(Tally.model_validate(added)))
                pod.report(done, stock.lacking, unit="cache entries", saved=done)


class _Encoder:
    """Each method loads its model only if it has work, and yields whether each entry was ours to add."""

    def __init__(self, pod: Pod, device: torch.device) -> None:
        self._pod, self._device, self._data = pod, device, pod.run.spec.data
        self._family = family_of(pod.run.model)
        self._dtype = DTYPES[self._data.encoder_precision]
        self._cache = pod.store(pod.run.spec.storage.cache)
        self._reader = MediaReader(pod.store(media_root(self._data)), self._data)
        self.inventory = Inventory(pod.run, self._cache)

    def texts(self, captions: dict[str, str]) -> Iterator[bool]:
        if captions:
            encode = self._family.text_encoder(
                partial(component_folder, self._pod), self._data.text_tokens, self._dtype, self._device
            )
            for key, caption in captions.items():
                yield self._add(key, encode(caption), f"the caption {caption[:60]!r}")

    def latents(self, samples: list[Sample]) -> Iterator[bool]:
        if not samples:
            return
        encode = self._family.video_encoder(partial(component_folder, self._pod), self._dtype, self._device)
        for decoded in prefetched(self._decode, samples, ahead=_CLIPS_AHEAD):
            if isinstance(decoded, Problem):
                log.warning("Rejected: %s %s", decoded.path, decoded.reason)
                yield False
                continue
            sample, frames = decoded
            pixels = torch.from_numpy(frames).to(self._device).permute(3, 0, 1, 2).float() / 127.5 - 1
            posterior = encode(pixels.to(self._dtype))
            tensors = {"mean": posterior.mean.to(self._dtype), "std": posterior.std.to(self._dtype)}
            yield self._add(sample.latent_key, tensors, sample.path)

    def _decode(self, sample: Sample) -> tuple[Sample, Pixels] | Problem:
        """The sample comes back in a shorter bucket if its header promised too much."""
        try:
            frames = self._reader.decode(sample.media, sample.bucket, sample.start)
            if not isinstance(frames, Footage):
                return sample, frames
            setback = Setback(footage=frames)
        except Rejected as rejection:
            setback = Setback(reason=str(rejection))
        self.inventory.record(setback, sample)
        outcome = self.inventory.after(setback, sample)
        return outcome if isinstance(outcome, Problem) else self._decode(outcome)

    def _add(self, key: str, tensors: Tensors, origin: str) -> bool:
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UserError(f"the encoder's output for {origin} is not finite; check the model's weights")
        return add_entry(self._cache, key, tensors)
