"""Runs the text encoder and the VAE on batches. Each is loaded only if it has work."""

import collections
import contextlib
import gc
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from vft.common.errors import UserError
from vft.common.prefetch import prefetched
from vft.spec import Bucket
from vft.spec.resolved import ResolvedSpec
from vft_trainer.cache.scheme import is_tiled, vae_bytes
from vft_trainer.data.example import Caption, Example
from vft_trainer.decoding.audio import Waveform
from vft_trainer.decoding.media_info import Pixels, Rejected
from vft_trainer.encoding.decoder_pool import Decoded, DecoderPool
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.engine.fast_paths.compiler_cache import CompilerCache
from vft_trainer.engine.fast_paths.selector import FastPathSelector, Workload
from vft_trainer.engine.fast_paths.vae import FastVae
from vft_trainer.families import Family
from vft_trainer.families.encoders import VisionTextEncoder
from vft_trainer.families.part import Tensors
from vft_trainer.models.pipelines import Folders, assemble
from vft_trainer.models.placement import place_models
from vft_trainer.runtime.cudnn import without_cudnn
from vft_trainer.runtime.devices import DTYPES

EntryKind = Literal["text", "target", "condition"]

_MOST_CAPTIONS = 16
_GPU_BYTES_FOR_A_CAPTION = 5_000_000_000
"""Generous, as the weights have their share of it. Qwen2.5-VL keeps every layer's states, and its logits."""
_MOST_CLIPS = 8
_CORNER = (9, 64, 64)
_FRAMES_TIMED = 17
"""A VAE's fast paths are compared on whole clips. Timing takes many more runs, so it uses their start."""
_PICTURES_AHEAD = 8
_BYTES_FOR_A_BATCH_ON_A_CPU = 512 << 20


@dataclass(frozen=True)
class Encoded:
    kind: EntryKind
    key: str
    tensors: Tensors
    origin: str
    """What a message calls its source."""


@dataclass
class Encoders:
    family: Family
    spec: ResolvedSpec
    folders: Folders
    fast_paths: FastPathSelector
    keep_alive: Callable[[], contextlib.AbstractContextManager[None]]

    def __post_init__(self) -> None:
        self._data = self.spec.data
        self._device = self.fast_paths.device
        self.seconds_worked = 0.0

    def batch_size(self, bucket: Bucket) -> int:
        budget = _BYTES_FOR_A_BATCH_ON_A_CPU
        if self._device.type == "cuda":
            budget = torch.cuda.get_device_properties(self._device).total_memory // 2
        return min(max(budget // vae_bytes(self.family.vae, self._data, bucket), 1), _MOST_CLIPS)

    def texts(
        self, captions: Sequence[tuple[Caption, Example]], reader: ExampleReader
    ) -> Iterator[Encoded | None]:
        """The captions' entries, and None for each whose references cannot be read."""
        if not captions:
            return
        encoder = self.family.text_encoder
        dtype = DTYPES[self._data.text_precision]
        pipeline = self._pipeline(encoder.components, dtype, torch.device("cpu"))
        encoder.prepare(pipeline)
        place_models(pipeline, self._device)
        tokens = self._data.text_tokens

        def entries(some: Sequence[Caption], encode: Callable[[], list[Tensors]]) -> list[Encoded]:
            with self._working(), without_cudnn() if encoder.is_ragged else contextlib.nullcontext():
                return [
                    Encoded(
                        "text", caption.key, _on_host(tensors, dtype), f"the caption {caption.text[:60]!r}"
                    )
                    for caption, tensors in zip(some, encode(), strict=True)
                ]

        if isinstance(encoder, VisionTextEncoder) and self.family.shown_roles:
            shown = prefetched(
                lambda pair: self._references(pair[1], reader), captions, ahead=_PICTURES_AHEAD
            )
            for (caption, _), pictures in zip(captions, shown, strict=True):
                encode = partial(encoder.encode_with, pipeline, caption.text, pictures, tokens)
                yield from entries([caption], encode) if pictures else [None]
            return
        size = captions_at_once(self._device)
        for start in range(0, len(captions), size):
            batch = [caption for caption, _ in captions[start : start + size]]
            yield from entries(
                batch, partial(encoder.encode, pipeline, [caption.text for caption in batch], tokens)
            )

    def _references(self, example: Example, reader: ExampleReader) -> list[Image.Image]:
        """Nothing if one is unusable, which the pod that encodes its latent records."""
        roles = (role for role in self.family.shown_roles if role.name in example.conditions)
        try:
            return [Image.fromarray(reader.picture(example, role)) for role in roles]
        except Rejected:
            return []

    def latents(self, decoders: DecoderPool, compiler_cache: CompilerCache) -> Iterator[Encoded | None]:
        """The entries of targets and conditions, and None for each that was rejected."""
        if not decoders.buckets:
            return
        gc.collect()  # The text encoder's memory is needed.
        pipeline = self._pipeline(
            self.family.pipeline.video_components, DTYPES[self._data.vae_precision], self._device
        )
        with self.keep_alive():
            compiler_cache.load()
            vae = self._choose_fast_paths(pipeline.vae, decoders.buckets)
        for batch in decoders:
            if batch is None:
                yield None
                continue
            with self._working():
                entries = vae.run(lambda: list(self._encode(pipeline, batch)))  # noqa: B023 (called at once)
            compiler_cache.save_if_grown()
            yield from entries

    def _choose_fast_paths(self, module: Any, buckets: list[Bucket]) -> FastVae:
        """Tries them on the bucket that is most of the work: on a GPU on a batch, and else on a corner."""
        vae = self.family.vae
        counts = collections.Counter(buckets)
        work = {bucket: count * math.prod(bucket.shape) for bucket, count in counts.items()}
        bucket = max(work, key=work.__getitem__)
        size = min(self.batch_size(bucket), counts[bucket])
        if self._device.type == "cuda":
            module.use_tiling = is_tiled(vae, self._data, bucket)
        else:
            frames, height, width = map(min, bucket.shape, _CORNER)
            size, bucket = 1, Bucket(frames=frames, height=height, width=width)
        pixels = np.random.default_rng(0).integers(0, 256, (*bucket.shape, 3), np.uint8)

        def encode(frames: int) -> Sequence[torch.Tensor]:
            return vae.posterior(module, self._on_device([pixels[:frames]] * size))

        start = bucket.but(frames=min(bucket.frames, _FRAMES_TIMED))
        timed = Workload(f"{size} x {start} in {self._data.vae_precision}", partial(encode, start.frames))
        fast = FastVae(module, vae.compiled_modules, partial(encode, bucket.frames), timed)
        batches = sum(work.values()) / size / math.prod(start.shape)
        fast.choose(self.fast_paths, self.spec.train.compile, batches)
        return fast

    def _encode(self, pipeline: Any, batch: list[Decoded]) -> Iterator[Encoded]:
        vae = self.family.vae
        bucket = batch[0].example.bucket
        pipeline.vae.use_tiling = is_tiled(vae, self._data, bucket)
        dtype = DTYPES[self._data.vae_precision]
        targets = [entry.target for entry in batch if entry.target is not None]
        if not targets:
            (entry,) = batch
            # One picture may be in several roles that have the same encoder, and so the same entry.
            role = next(role for role in entry.conditions if not role.joined_to)
            inputs = {
                given.name: self._condition_on_device(values)
                for given, values in entry.conditions.items()
                if role.name in {given.name, given.joined_to}
            }
            tensors = role.encoder.encode(pipeline, inputs, bucket)
            yield Encoded("condition", entry.key, _on_host(tensors, dtype), entry.example.path)
            return
        latents = vae.encode(pipeline.vae, self._on_device(targets))
        if latents[0]["mean"].shape != vae.geometry.latent(bucket):
            raise UserError(
                f"the VAE gives a latent of the wrong size for {bucket}; try data.vaeTiling: never"
            )
        for entry, tensors in zip(batch, latents, strict=True):
            yield Encoded("target", entry.key, _on_host(tensors, dtype), entry.example.path)

    def _pipeline(self, components: tuple[str, ...], dtype: torch.dtype, device: torch.device) -> Any:
        return assemble(self.family.pipeline, self.folders, dict.fromkeys(components, dtype), device)

    def _on_device(self, clips: list[Pixels]) -> torch.Tensor:
        """A batch in [-1, 1], channels first. The frames travel in 8 bits."""
        frames = torch.stack([torch.from_numpy(clip).to(self._device) for clip in clips])
        return (frames.permute(0, 4, 1, 2, 3) / 127.5 - 1).to(DTYPES[self._data.vae_precision])

    def _condition_on_device(self, values: Pixels | Waveform) -> torch.Tensor:
        if values.dtype == np.uint8:
            return self._on_device([values.view(np.uint8)])
        return torch.from_numpy(values)[None].to(self._device)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        since = time.monotonic()
        yield
        self.seconds_worked += time.monotonic() - since


def captions_at_once(device: torch.device) -> int:
    if device.type != "cuda":
        return _MOST_CAPTIONS
    card: int = torch.cuda.get_device_properties(device).total_memory
    return min(max(card // _GPU_BYTES_FOR_A_CAPTION, 1), _MOST_CAPTIONS)


def _on_host(tensors: Tensors, dtype: torch.dtype) -> Tensors:
    return {
        name: tensor.to("cpu", dtype if tensor.is_floating_point() else tensor.dtype, copy=True)
        for name, tensor in tensors.items()
    }
