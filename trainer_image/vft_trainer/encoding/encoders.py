"""Runs the text encoder and the VAE on batches. Each is loaded only if it has work."""

import collections
import contextlib
import gc
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from vft.errors import UserError
from vft.runfiles import Problem
from vft.spec import Bucket
from vft_trainer.data.cache_scheme import is_tiled, vae_bytes
from vft_trainer.data.footage import Pixels
from vft_trainer.data.samples import Sample
from vft_trainer.devices import DTYPES
from vft_trainer.encoding.clips import Clip, DecodedClips
from vft_trainer.families import family_of
from vft_trainer.families.base import Tensors
from vft_trainer.fast.attention import without_cudnn
from vft_trainer.fast.compiler_cache import CompilerCache
from vft_trainer.fast.encoding import FastVae
from vft_trainer.fast.selector import FastPathSelector
from vft_trainer.models.local import component_folder
from vft_trainer.models.pipelines import assemble
from vft_trainer.pod import Pod

_MOST_CAPTIONS, _MOST_CLIPS = 16, 8
_BYTES_FOR_A_BATCH_ON_A_CPU = 512 << 20


@dataclass(frozen=True)
class Encoded:
    key: str
    tensors: Tensors
    origin: str


class Encoders:
    def __init__(self, pod: Pod, device: torch.device) -> None:
        self._pod, self._device, self._data = pod, device, pod.run.spec.data
        self._family, self.seconds_worked = family_of(pod.run.model), 0.0
        self.fast_paths = FastPathSelector(device, pod.run.fast_path_timings)

    def batch_size(self, bucket: Bucket) -> int:
        room = _BYTES_FOR_A_BATCH_ON_A_CPU
        if self._device.type == "cuda":
            room = torch.cuda.get_device_properties(self._device).total_memory // 2
        return min(max(room // vae_bytes(self._family, self._data, bucket), 1), _MOST_CLIPS)

    def texts(self, captions: dict[str, str]) -> Iterator[Encoded]:
        if not captions:
            return
        dtype, keys = DTYPES[self._data.text_precision], list(captions)
        pipeline = self._pipeline(self._family.text_components, dtype)
        for batch in (keys[start : start + _MOST_CAPTIONS] for start in range(0, len(keys), _MOST_CAPTIONS)):
            with (
                self._working(),
                without_cudnn() if self._family.has_ragged_text else contextlib.nullcontext(),
            ):
                encoded = self._family.encode_texts(
                    pipeline, [captions[key] for key in batch], self._data.text_tokens
                )
                entries = [
                    _on_host(key, tensors, dtype, f"the caption {captions[key][:60]!r}")
                    for key, tensors in zip(batch, encoded, strict=True)
                ]
            yield from entries

    def latents(self, clips: DecodedClips) -> Iterator[Encoded | None]:
        if not clips.samples:
            return
        gc.collect()  # The text encoder's memory is needed.
        pipeline = self._pipeline(self._family.video_components, DTYPES[self._data.vae_precision])
        compiler_cache = CompilerCache.of(self._pod)
        with self._pod.waiting():
            compiler_cache.load()
            vae = self._speed_up(pipeline.vae, clips.samples)
        for batch in clips:
            if isinstance(batch, Problem):
                yield None
                continue
            with self._working():
                entries = vae.run(lambda: list(self._encode(pipeline, batch)))  # noqa: B023 (called at once)
            compiler_cache.save_if_grown()
            yield from entries

    def _speed_up(self, vae: Any, samples: list[Sample]) -> FastVae:
        """It is tried on the bucket that is most of the work: on a GPU on a batch, and else on a corner."""
        family, counts = self._family, collections.Counter(sample.bucket for sample in samples)
        work = {each: count * each.frames * each.height * each.width for each, count in counts.items()}
        bucket = max(work, key=work.__getitem__)
        size = min(self.batch_size(bucket), counts[bucket])
        batches = sum(work.values()) / work[bucket] * counts[bucket] / size
        shape = (bucket.frames, bucket.height, bucket.width)
        if self._device.type == "cuda":
            vae.use_tiling = is_tiled(family, self._data, bucket)
        else:
            size, shape = (
                1,
                (
                    min(family.nearest_bucket(bucket.but(frames=9)).frames, 9),
                    min(bucket.height, 64),
                    min(bucket.width, 64),
                ),
            )
        pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
        fast = FastVae(
            vae,
            family.compiled_vae_modules,
            lambda: family.posterior(vae, self._on_device([pixels] * size)),
            f"{size} x {bucket} in {self._data.vae_precision}",
        )
        fast.choose(self.fast_paths, self._pod.run.spec.train.compile, batches)
        return fast

    def _encode(self, pipeline: Any, batch: list[Clip]) -> Iterator[Encoded]:
        family, bucket = self._family, batch[0].sample.bucket
        pipeline.vae.use_tiling = is_tiled(family, self._data, bucket)
        encoded = family.encode_clips(pipeline.vae, self._on_device([clip.frames for clip in batch]))
        for clip, tensors in zip(batch, encoded, strict=True):
            if tensors["mean"].shape != family.geometry.latent(bucket):
                raise UserError(
                    f"the VAE gives a latent of the wrong size for {bucket}; try data.vaeTiling: never"
                )
            if clip.sample.picture or (family.takes_pictures and not family.keeps_first_frame):
                tensors |= family.encode_picture(pipeline, self._on_device([clip.picture]), bucket)
            yield _on_host(
                clip.sample.latent_key, tensors, DTYPES[self._data.vae_precision], clip.sample.path
            )

    def _pipeline(self, components: tuple[str, ...], dtype: torch.dtype) -> Any:
        folders = partial(component_folder, self._pod)
        return assemble(self._family, folders, dict.fromkeys(components, dtype), self._device)

    def _on_device(self, clips: list[Pixels]) -> torch.Tensor:
        """The frames travel in 8 bits."""
        frames = torch.stack([torch.from_numpy(clip).to(self._device) for clip in clips])
        return (frames.permute(0, 4, 1, 2, 3) / 127.5 - 1).to(DTYPES[self._data.vae_precision])

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        since = time.monotonic()
        yield
        self.seconds_worked += time.monotonic() - since


def _on_host(key: str, tensors: Tensors, dtype: torch.dtype, origin: str) -> Encoded:
    moved = {
        name: each.to("cpu", dtype if each.is_floating_point() else each.dtype, copy=True)
        for name, each in tensors.items()
    }
    return Encoded(key, moved, origin)
