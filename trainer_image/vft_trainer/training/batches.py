"""Reads this rank's share of each step from the cache and noises it, ahead of the loop."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch

from vft.errors import Stale
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample
from vft_trainer.data.stream import EntryStream
from vft_trainer.digest import seed_for
from vft_trainer.families import Family
from vft_trainer.families.base import Tensors
from vft_trainer.pod import Pod
from vft_trainer.prefetch import prefetched
from vft_trainer.training.gang import Gang
from vft_trainer.training.objectives import Noised, Objective
from vft_trainer.training.order import Order

T = TypeVar("T")
R = TypeVar("R")

_STEPS_AHEAD = 2
_HELD_OUT_QUANTILES = (0.125, 0.375, 0.625, 0.875)


@dataclass(frozen=True)
class MicroBatch:
    noisy: torch.Tensor
    timestep: torch.Tensor
    target: torch.Tensor
    text: Tensors
    seed: int
    """For any dropout inside the denoiser."""


class Batches:
    def __init__(self, pod: Pod, order: Order, family: Family, objective: Objective, gang: Gang) -> None:
        self._order, self._family, self._objective, self._gang = order, family, objective, gang
        self._train = train = pod.run.spec.train
        self._entries = EntryStream(pod)
        self._empty_prompt = CacheKeys(pod.run).text("")
        micro = train.micro_batch_size
        starts = range(gang.rank * micro, train.global_batch_size, gang.size * micro)
        self._slots = [range(start, start + micro) for start in starts]

    def after(self, done: int) -> Iterator[list[MicroBatch] | Stale]:
        return prefetched(partial(_or_stale, self._step), self._order.after(done), ahead=_STEPS_AHEAD)

    def held_out(self, samples: list[Sample]) -> Iterator[tuple[MicroBatch, float] | Stale]:
        """The same examples at every step and for any number of ranks, each with its weight in the mean.

        A rank that has run out repeats one at no weight, because ZeRO-3 needs all ranks in each pass.
        """
        cases = list(itertools.product(samples, _HELD_OUT_QUANTILES))

        def load(index: int) -> tuple[MicroBatch, float]:
            sample, quantile = cases[index % len(cases)]
            generator = torch.Generator().manual_seed(seed_for("held out", sample.path, quantile))
            example = self._example(sample, sample.text_key, quantile, generator)
            return _stacked([example], seed=0), (index < len(cases)) / len(cases)

        size = self._gang.size
        indices = range(self._gang.rank, math.ceil(len(cases) / size) * size, size)
        return prefetched(partial(_or_stale, load), indices, ahead=_STEPS_AHEAD)

    def _step(self, item: tuple[int, list[Sample]]) -> list[MicroBatch]:
        step, samples = item
        return [
            _stacked(
                [self._draw(step, slot, samples[slot]) for slot in slots],
                seed=seed_for(self._train.seed, "dropout", step, slots[0]),
            )
            for slots in self._slots
        ]

    def _draw(self, step: int, slot: int, sample: Sample) -> tuple[Noised, Tensors]:
        """On the CPU and from the sample's place in the global batch, so any rank would draw the same."""
        generator = torch.Generator().manual_seed(seed_for(self._train.seed, "example", step, slot))
        quantile, chance = torch.rand(2, generator=generator, dtype=torch.float64).tolist()
        text_key = self._empty_prompt if chance < self._train.caption_dropout else sample.text_key
        return self._example(sample, text_key, quantile, generator)

    def _example(
        self, sample: Sample, text_key: str, quantile: float, generator: torch.Generator
    ) -> tuple[Noised, Tensors]:
        posterior = self._entries.read(sample.latent_key)
        mean, std = posterior["mean"].float(), posterior["std"].float()
        clean = self._family.arrange(mean + std * torch.randn(mean.shape, generator=generator))
        noised = self._objective.noise(clean, torch.randn(clean.shape, generator=generator), quantile)
        return noised, self._entries.read(text_key)


def _stacked(examples: list[tuple[Noised, Tensors]], *, seed: int) -> MicroBatch:
    noised, texts = zip(*examples, strict=True)
    return MicroBatch(
        noisy=torch.stack([each.latent for each in noised]),
        timestep=torch.stack([each.timestep for each in noised]),
        target=torch.stack([each.target for each in noised]),
        text={name: torch.stack([text[name] for text in texts]) for name in texts[0]},
        seed=seed,
    )


def _or_stale(load: Callable[[T], R], item: T) -> R | Stale:
    """A bad cache entry is returned, not raised: the gang must first agree to stop, and save."""
    try:
        return load(item)
    except Stale as error:
        return error
