"""Reads this rank's share of each step from the cache and noises it, ahead of the loop."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch.nn.utils.rnn import pad_sequence

from vft.errors import Stale
from vft.prefetch import prefetched
from vft.spec.resolved import Train
from vft_trainer.cache.reader import CacheReader
from vft_trainer.data.example import Example
from vft_trainer.data.micro_batches import Slots, micro_batch_rounds
from vft_trainer.data.order import Order
from vft_trainer.engine.batch import MicroBatch
from vft_trainer.engine.gang import Gang
from vft_trainer.families.objectives import Noised, NoiseSchedule, noise_level
from vft_trainer.families.part import Tensors
from vft_trainer.families.tasks.base import Conditions, Inputs, TrainingTask
from vft_trainer.runtime.devices import use_one_thread
from vft_trainer.runtime.hashing import seed_for

T = TypeVar("T")
R = TypeVar("R")

_STEPS_AHEAD = 2
_HELD_OUT_QUANTILES = (0.125, 0.375, 0.625, 0.875)


@dataclass(frozen=True)
class _Draw:
    """An example with its noise."""

    example: Example
    level: float
    noised: Noised
    text: Tensors
    conditions: Conditions


@dataclass
class Batches:
    train: Train
    order: Order
    cache: CacheReader
    task: TrainingTask
    noise: NoiseSchedule
    gang: Gang
    empty_prompt_key: str
    operations: Mapping[str, int]
    """Those of one example, by bucket."""

    def __post_init__(self) -> None:
        self._objective = self.noise.objective()

    def after(self, done: int) -> Iterator[list[MicroBatch] | Stale]:
        """This rank's micro-batches for each step that is left."""
        return _read_ahead(self._step, self.order.after(done))

    def held_out(self, examples: Sequence[Example]) -> Iterator[tuple[MicroBatch, int] | Stale]:
        """The same draws at every step and for any number of ranks, each with its example's set.

        A rank that has run out gets padding, because ZeRO-3 needs all ranks in each pass.
        """
        cases = list(itertools.product(examples, _HELD_OUT_QUANTILES))

        def load(index: int) -> tuple[MicroBatch, int]:
            example, quantile = cases[index % len(cases)]
            generator = torch.Generator().manual_seed(seed_for("held out", example.path, quantile))
            draw = self._noised(replace(example, weight=1.0), example.text_key, quantile, generator)
            return replace(self._collate([draw], seed=0), is_padding=index >= len(cases)), example.set_index

        size = self.gang.replicas
        return _read_ahead(load, range(self.gang.replica, math.ceil(len(cases) / size) * size, size))

    def _step(self, item: tuple[int, list[Example]]) -> list[MicroBatch]:
        step, examples = item
        buckets = [example.bucket for example in examples]
        rounds = micro_batch_rounds(buckets, self.train.micro_batch_size, self.gang.replicas, self.operations)
        own = (each[self.gang.replica] for each in rounds)
        return [
            self._micro_batch(step, examples, slots) if slots else self._padding(step, examples)
            for slots in own
        ]

    def _micro_batch(self, step: int, examples: Sequence[Example], slots: Slots) -> MicroBatch:
        draws = [self._draw(step, slot, examples[slot]) for slot in slots]
        return self._collate(draws, seed=seed_for(self.train.seed, "dropout", step, slots[0]))

    def _padding(self, step: int, examples: Sequence[Example]) -> MicroBatch:
        """From ZeRO-2 up, a rank that has no micro-batch in a round must still take part in it."""
        cheapest = min(examples, key=lambda example: self.operations[str(example.bucket)])
        return replace(self._micro_batch(step, [replace(cheapest, weight=0.0)], [0]), is_padding=True)

    def _draw(self, step: int, slot: int, example: Example) -> _Draw:
        """Draws on the CPU and from the place in the global batch, so that any rank would draw the same."""
        generator = torch.Generator().manual_seed(seed_for(self.train.seed, "example", step, slot))
        within, chance = torch.rand(2, generator=generator, dtype=torch.float64).tolist()
        captions = example.captions
        caption = captions[seed_for(self.train.seed, "caption", step, slot) % len(captions)]
        text_key = self.empty_prompt_key if chance < self.train.caption_dropout else caption.key
        # Each slot has its own stretch of the timesteps, so that every step sees all of them.
        return self._noised(example, text_key, (slot + within) / self.train.global_batch_size, generator)

    def _noised(self, example: Example, text_key: str, quantile: float, generator: torch.Generator) -> _Draw:
        entries = {key: self.cache.read(key) for key in example.latent_keys}
        mean, std = (entries[example.target.key].pop(name).float() for name in ("mean", "std"))
        clean = self.noise.geometry.padded(mean + std * torch.randn(mean.shape, generator=generator))
        noise = torch.randn(clean.shape, generator=generator)
        noise += self.train.offset_noise * torch.randn(len(clean), 1, 1, 1, generator=generator)
        timesteps = self.train.timesteps
        shift = timesteps.shift or self.noise.shift(example.bucket)
        level = noise_level(quantile, timesteps, shift, self.noise.levels)
        conditions = {role: entries[condition.key] for role, condition in example.conditions.items()}
        return _Draw(
            example,
            level,
            self._objective.noise(clean, noise, level),
            self.cache.read(text_key),
            self.task.completed(conditions, clean),
        )

    def _collate(self, draws: list[_Draw], *, seed: int) -> MicroBatch:
        def pinned(batch: torch.Tensor) -> torch.Tensor:
            """From pinned memory, a GPU copies without the host waiting."""
            return batch.pin_memory() if self.gang.device.type == "cuda" else batch

        def padded(entries: list[Tensors]) -> Tensors:
            return {
                name: pinned(pad_sequence([each[name] for each in entries], batch_first=True))
                for name in entries[0]
            }

        inputs = Inputs(
            noisy=pinned(torch.stack([each.noised.latent for each in draws])),
            timestep=pinned(torch.stack([each.noised.timestep for each in draws])),
            text=padded([each.text for each in draws]),
            conditions={
                role: padded([each.conditions[role] for each in draws]) for role in draws[0].conditions
            },
        )
        return MicroBatch(
            inputs,
            target=pinned(torch.stack([each.noised.target for each in draws])),
            weights=pinned(torch.tensor([each.example.weight for each in draws])),
            seed=seed,
            bucket=str(draws[0].example.bucket),
            levels=[each.level for each in draws],
        )


def _read_ahead(load: Callable[[T], R], items: Iterable[T]) -> Iterator[R | Stale]:
    """Loads on threads. A bad cache entry is returned, not raised: the gang must first agree to stop."""

    def or_stale(item: T) -> R | Stale:
        try:
            return load(item)
        except Stale as error:
            return error

    return prefetched(or_stale, items, ahead=_STEPS_AHEAD, initializer=use_one_thread)
