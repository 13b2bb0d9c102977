"""Fills this pod's share of the cache. Pods are independent, and a killed one loses one entry's work."""

import logging
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from vft import layout, runfiles
from vft.errors import UserError
from vft.runfiles import Problem, Tally
from vft_trainer.data.entries import add_entry
from vft_trainer.data.footage import Footage, Pixels, Rejected
from vft_trainer.data.inventory import Inventory, Setback
from vft_trainer.data.keys import CacheKeys, is_tiled
from vft_trainer.data.layouts.files import media_root
from vft_trainer.data.media import Media, MediaReader
from vft_trainer.data.samples import Sample, load_samples
from vft_trainer.devices import DTYPES, claim_device
from vft_trainer.families import family_of
from vft_trainer.families.base import Tensors
from vft_trainer.models.local import component_folder
from vft_trainer.models.pipelines import assemble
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
        self._cache = pod.store(pod.run.spec.storage.cache)
        self._reader = MediaReader(pod.store(media_root(self._data)), self._data)
        self.inventory = Inventory(pod.run, self._cache)

    def texts(self, captions: dict[str, str]) -> Iterator[bool]:
        if not captions:
            return
        dtype = DTYPES[self._data.text_precision]
        pipeline = self._pipeline(self._family.text_components, dtype)
        for key, caption in captions.items():
            tensors = self._family.encode_text(pipeline, caption, self._data.text_tokens)
            yield self._add(key, tensors, dtype, f"the caption {caption[:60]!r}")

    def latents(self, samples: list[Sample]) -> Iterator[bool]:
        if not samples:
            return
        family, dtype = self._family, DTYPES[self._data.vae_precision]
        pipeline = self._pipeline(family.video_components, dtype)
        for decoded in prefetched(self._decode, samples, ahead=_CLIPS_AHEAD):
            if isinstance(decoded, Problem):
                log.warning("Rejected: %s %s", decoded.path, decoded.reason)
                yield False
                continue
            sample, frames, picture = decoded
            pipeline.vae.use_tiling = is_tiled(family, self._data, sample.bucket)
            tensors = family.encode_clip(pipeline.vae, self._on_device(frames, dtype))
            if tensors["mean"].shape != family.geometry.latent(sample.bucket):
                raise UserError(
                    f"the VAE gives a latent of the wrong size for {sample.bucket}; try data.vaeTiling: never"
                )
            if sample.picture or (family.takes_pictures and not family.keeps_first_frame):
                tensors |= family.encode_picture(pipeline, self._on_device(picture, dtype), sample.bucket)
            yield self._add(sample.latent_key, tensors, dtype, sample.path)

    def _pipeline(self, components: tuple[str, ...], dtype: torch.dtype) -> Any:
        folders = partial(component_folder, self._pod)
        return assemble(self._family, folders, dict.fromkeys(components, dtype), self._device)

    def _on_device(self, frames: Pixels, dtype: torch.dtype) -> torch.Tensor:
        return (torch.from_numpy(frames).to(self._device).permute(3, 0, 1, 2) / 127.5 - 1).to(dtype)

    def _decode(self, sample: Sample) -> tuple[Sample, Pixels, Pixels] | Problem:
        """Its frames and its picture. It comes back in a shorter bucket if its header promised too much."""
        try:
            frames = self._reader.decode(sample.media, sample.bucket, sample.start)
            if not isinstance(frames, Footage):
                return sample, frames, self._picture(sample, sample.picture) if sample.picture else frames[:1]
            setback = Setback(footage=frames)
        except Rejected as rejection:
            setback = Setback(reason=str(rejection))
        self.inventory.record(setback, sample)
        outcome = self.inventory.after(setback, sample)
        return outcome if isinstance(outcome, Problem) else self._decode(outcome)

    def _picture(self, sample: Sample, picture: Media) -> Pixels:
        try:
            pixels = self._reader.decode(picture, sample.bucket.but(frames=1))
            if isinstance(pixels, Footage):
                raise Rejected("has no frames")
        except Rejected as rejection:
            raise Rejected(f"has a picture, {picture.path}, that {rejection}") from rejection
        return pixels

    def _add(self, key: str, tensors: Tensors, dtype: torch.dtype, origin: str) -> bool:
        tensors = {
            name: each.to(dtype) if each.is_floating_point() else each for name, each in tensors.items()
        }
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UserError(
                f"the encoder's output for {origin} is not finite; check its weights and its precision"
            )
        return add_entry(self._cache, key, tensors)
