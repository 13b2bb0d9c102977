"""Reads this rank's share of each step from the cache and noises it, ahead of the loop."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch.nn.utils.rnn import pad_sequence

from vft.errors import Stale
from vft.prefetch import prefetched
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample
from vft_trainer.data.stream import EntryStream
from vft_trainer.devices import keep_to_one_core
from vft_trainer.digest import seed_for
from vft_trainer.families.base import Family, Inputs, Tensors
from vft_trainer.pod import Pod
from vft_trainer.training.gang import Gang
from vft_trainer.training.objectives import Noised, noise_level
from vft_trainer.training.order import Order

T = TypeVar("T")
R = TypeVar("R")

_STEPS_AHEAD = 2
_HELD_OUT_QUANTILES = (0.125, 0.375, 0.625, 0.875)


@dataclass(frozen=True)
class MicroBatch:
    inputs: Inputs
    target: torch.Tensor
    seed: int
    """For any dropout inside the denoiser."""
    bucket: str
    levels: list[float]
    """Each sample's noise level."""


@dataclass(frozen=True)
class _Example:
    sample: Sample
    level: float
    noised: Noised
    given: Tensors


class Batches:
    def __init__(self, pod: Pod, order: Order, family: Family, gang: Gang) -> None:
        self._order, self._family, self._objective, self._gang = order, family, family.objective(), gang
        self._train = train = pod.run.spec.train
        self._entries = EntryStream(pod)
        self._empty_prompt = CacheKeys(pod.run).text("")
        micro = train.micro_batch_size
        starts = range(gang.rank * micro, train.global_batch_size, gang.size * micro)
        self._slots = [range(start, start + micro) for start in starts]

    def after(self, done: int) -> Iterator[list[MicroBatch] | Stale]:
        return _read_ahead(self._step, self._order.after(done))

    def held_out(self, samples: list[Sample]) -> Iterator[tuple[MicroBatch, float] | Stale]:
        """The same examples at every step and for any number of ranks, each with its weight in the mean.

        A rank that has run out repeats one at no weight, because ZeRO-3 needs all ranks in each pass.
        """
        cases = list(itertools.product(samples, _HELD_OUT_QUANTILES))

        def load(index: int) -> tuple[MicroBatch, float]:
            sample, quantile = cases[index % len(cases)]
            generator = torch.Generator().manual_seed(seed_for("held out", sample.path, quantile))
            example = self._example(sample, sample.text_key, quantile, generator)
            return self._stacked([example], seed=0), (index < len(cases)) / len(cases)

        size = self._gang.size
        indices = range(self._gang.rank, math.ceil(len(cases) / size) * size, size)
        return _read_ahead(load, indices)

    def _step(self, item: tuple[int, list[Sample]]) -> list[MicroBatch]:
        step, samples = item
        return [
            self._stacked(
                [self._draw(step, slot, samples[slot]) for slot in slots],
                seed=seed_for(self._train.seed, "dropout", step, slots[0]),
            )
            for slots in self._slots
        ]

    def _draw(self, step: int, slot: int, sample: Sample) -> _Example:
        """On the CPU and from the sample's place in the global batch, so any rank would draw the same."""
        generator = torch.Generator().manual_seed(seed_for(self._train.seed, "example", step, slot))
        within, chance = torch.rand(2, generator=generator, dtype=torch.float64).tolist()
        text_key = self._empty_prompt if chance < self._train.caption_dropout else sample.text_key
        # Each slot has its own stretch of the timesteps, so that every step sees all of them.
        return self._example(sample, text_key, (slot + within) / self._train.global_batch_size, generator)

    def _example(
        self, sample: Sample, text_key: str, quantile: float, generator: torch.Generator
    ) -> _Example:
        family, timesteps = self._family, self._train.timesteps
        given = self._entries.read(sample.latent_key) | self._entries.read(text_key)
        mean, std = given.pop("mean").float(), given.pop("std").float()
        clean = family.padded(mean + std * torch.randn(mean.shape, generator=generator))
        noise = torch.randn(clean.shape, generator=generator)
        noise += self._train.offset_noise * torch.randn(len(clean), 1, 1, 1, generator=generator)
        level = noise_level(
            quantile, timesteps, timesteps.shift or family.shift(sample.bucket), family.noise_levels
        )
        noised = self._objective.noise(clean, noise, level)
        if family.keeps_first_frame:
            noised.latent[:, :1] = given.pop("picture", clean[:, :1])
        return _Example(sample, level, noised, given)

    def _stacked(self, examples: list[_Example], *, seed: int) -> MicroBatch:
        def joined(
            tensors: Iterable[torch.Tensor], join: Callable[..., torch.Tensor] = torch.stack
        ) -> torch.Tensor:
            """In pinned memory, from which a GPU copies without the host waiting."""
            batch = join(list(tensors))
            return batch.pin_memory() if self._gang.device.type == "cuda" else batch

        inputs = Inputs(
            noisy=joined(each.noised.latent for each in examples),
            timestep=joined(each.noised.timestep for each in examples),
            given={
                name: joined((each.given[name] for each in examples), partial(pad_sequence, batch_first=True))
                for name in examples[0].given
            },
        )
        target, levels = joined(each.noised.target for each in examples), [each.level for each in examples]
        return MicroBatch(inputs, target, seed, str(examples[0].sample.bucket), levels)


def _read_ahead(load: Callable[[T], R], items: Iterable[T]) -> Iterator[R | Stale]:
    """A bad cache entry is returned, not raised: the gang must first agree to stop, and save."""

    def or_stale(item: T) -> R | Stale:
        try:
            return load(item)
        except Stale as error:
            return error

    return prefetched(or_stale, items, ahead=_STEPS_AHEAD, initializer=keep_to_one_core)
