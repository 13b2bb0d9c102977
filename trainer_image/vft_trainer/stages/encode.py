"""Fills this pod's share of the cache. Pods are independent, and a killed one loses one entry's work."""

import logging
import tempfile
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from vft import layout, runfiles
from vft.errors import Stale, UserError
from vft.runfiles import Tally
from vft.store import Missing, Store
from vft_trainer.data import video
from vft_trainer.data.entries import Tensors, add_entry
from vft_trainer.data.inventory import record_rejection
from vft_trainer.data.samples import Sample, load_samples
from vft_trainer.data.video import Rejected
from vft_trainer.data.work import work_left
from vft_trainer.devices import DTYPES, claim_device
from vft_trainer.families import family_of
from vft_trainer.models.local import component_folder
from vft_trainer.pod import Pod
from vft_trainer.prefetch import prefetched

log = logging.getLogger(__name__)

_CLIPS_AHEAD = 3


def run(pod: Pod) -> None:
    encoder = _Encoder(pod, claim_device(pod))
    samples = load_samples(pod.output, layout.CANDIDATES)
    work = work_left(pod.run, samples, encoder.cache, pod=pod.index, pods=pod.task.pods)
    tally_key = f"{layout.TALLIES}/{uuid.uuid4().hex}.json"
    added, done = {"texts_encoded": 0, "latents_encoded": 0}, 0
    with torch.inference_mode():
        for kind, entries in zip(
            added, [encoder.texts(work.captions), encoder.latents(work.clips)], strict=True
        ):
            for is_new in entries:
                added[kind] += is_new
                done += 1
                pod.output.write(tally_key, runfiles.to_json(Tally.model_validate(added)))
                pod.report(done, len(work), unit="cache entries", saved=done)


class _Encoder:
    """Each method loads its model only if it has work, and yields whether each entry was ours to add."""

    def __init__(self, pod: Pod, device: torch.device) -> None:
        self._pod, self._device, self._data = pod, device, pod.run.spec.data
        self._family = family_of(pod.run.model)
        self._dtype = DTYPES[self._data.encoder_precision]
        self.cache = pod.store(pod.run.spec.storage.cache)

    def texts(self, captions: dict[str, str]) -> Iterator[bool]:
        if captions:
            encode = self._family.text_encoder(
                partial(component_folder, self._pod), self._dtype, self._device
            )
            for key, caption in captions.items():
                yield self._add(key, encode(caption), f"the caption {caption[:60]!r}")

    def latents(self, samples: list[Sample]) -> Iterator[bool]:
        if not samples:
            return
        encode = self._family.video_encoder(partial(component_folder, self._pod), self._dtype, self._device)
        decode = partial(self._decode, self._pod.store(self._data.source))
        for sample, frames in zip(samples, prefetched(decode, samples, ahead=_CLIPS_AHEAD), strict=True):
            if isinstance(frames, Rejected):
                log.warning("Rejected: %s %s", sample.path, frames)
                record_rejection(self.cache, sample.latent_key, str(frames))
                yield False
                continue
            pixels = torch.from_numpy(frames).to(self._device).permute(3, 0, 1, 2).float() / 127.5 - 1
            posterior = encode(pixels.to(self._dtype))
            tensors = {"mean": posterior.mean.to(self._dtype), "std": posterior.std.to(self._dtype)}
            yield self._add(sample.latent_key, tensors, sample.path)

    def _decode(self, clips: Store, sample: Sample) -> video.Pixels | Rejected:
        with tempfile.TemporaryDirectory(dir=self._pod.scratch) as folder:
            copy = Path(folder, "clip")
            try:
                clips.download(sample.path, copy)
                # Checked after the download, or new content could be stored under the old one's key.
                if clips.identity(sample.path) != sample.identity:
                    raise Stale(f"{clips.url(sample.path)} has changed since it was scanned")
            except Missing as error:
                raise Stale(f"{clips.url(sample.path)} has gone since it was scanned") from error
            try:
                with copy.open("rb") as file:
                    return video.decode(file, sample.bucket, self._data.fps)
            except Rejected as rejection:
                return rejection

    def _add(self, key: str, tensors: Tensors, origin: str) -> bool:
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise UserError(f"the encoder's output for {origin} is not finite; check the model's weights")
        return add_entry(self.cache, key, tensors)
