"""Reads this rank's share of each step from the cache, and has the method prepare it ahead of the loop."""

import itertools
import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch

from vft.common.errors import Stale
from vft.common.prefetch import prefetched
from vft.spec.resolved import Train
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.cache.reader import CacheReader
from vft_trainer.data.example import Caption, Example
from vft_trainer.data.micro_batches import Slots, micro_batch_rounds
from vft_trainer.data.order import Order
from vft_trainer.engine.batch import MicroBatch, View, Views
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.method import CachedExample, Method, Randomness
from vft_trainer.families.encoders import TrainableTextEncoder
from vft_trainer.families.part import Tensors
from vft_trainer.runtime.devices import use_one_thread
from vft_trainer.runtime.hashing import seed_for

T = TypeVar("T")
R = TypeVar("R")

_STEPS_AHEAD = 2
_HELD_OUT_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


ReadCaption = Callable[[Caption], Tensors]
"""Gives what the denoiser's module takes for a caption: its cached embeddings, or its tokens."""


def tokenizing(part: TrainableTextEncoder, tokenizer: Any, tokens: int) -> ReadCaption:
    lock = threading.Lock()  # A tokenizer keeps the padding of its last call, and batches load on threads.

    def read(caption: Caption) -> Tensors:
        with lock:
            return part.tokenized(tokenizer, caption.text, tokens)

    return read


@dataclass(frozen=True)
class HeldOutBatch:
    batch: MicroBatch
    set_index: int


@dataclass(frozen=True)
class Batches:
    method: Method
    train: Train
    order: Order
    cache: CacheReader
    read_caption: ReadCaption
    keys: CacheKeys
    joined_roles: Collection[str]
    """The roles whose tensors are in another role's cache entry."""
    gang: Gang
    operations: Mapping[str, int]
    """The operations of one example, by bucket."""

    def after(self, done: int) -> Iterator[list[MicroBatch] | Stale]:
        """This rank's micro-batches for each step that is left."""
        return _read_ahead(self._step, self.order.after(done))

    def held_out(self, examples: Sequence[Example]) -> Iterator[HeldOutBatch | Stale]:
        """Yields the held-out draws, which are the same at every step and for any number of ranks.

        A rank that has run out gets padding, because ZeRO-3 needs all ranks in each pass.
        """
        cases = list(itertools.product(examples, _HELD_OUT_QUANTILES))

        def load(index: int) -> HeldOutBatch:
            example, quantile = cases[index % len(cases)]
            generator = torch.Generator().manual_seed(seed_for("held out", example.path, quantile))
            randomness = Randomness(generator, quantile, is_training=False)
            views = self.method.prepare(self._read(example.as_filmed(), example.captions[0]), randomness)
            batch = self._collate([replace(example, weight=1.0)], [views], seed=0)
            return HeldOutBatch(replace(batch, is_padding=index >= len(cases)), example.set_index)

        size = self.gang.replicas
        return _read_ahead(load, range(self.gang.replica, math.ceil(len(cases) / size) * size, size))

    def _step(self, item: tuple[int, list[Example]]) -> list[MicroBatch]:
        step, examples = item
        shapes = [example.shape for example in examples]
        rounds = micro_batch_rounds(shapes, self.train.micro_batch_size, self.gang.replicas, self.operations)
        return [self._micro_batch(step, examples, of_replicas[self.gang.replica]) for of_replicas in rounds]

    def _micro_batch(self, step: int, examples: Sequence[Example], slots: Slots) -> MicroBatch:
        if not slots:  # From ZeRO-2 up, a rank that has nothing in a round must still take part in it.
            cheapest = min(examples, key=lambda example: self.operations[str(example.bucket)])
            return replace(self._micro_batch(step, [replace(cheapest, weight=0.0)], [0]), is_padding=True)
        draws = [self._draw(step, slot, examples[slot]) for slot in slots]
        seed = seed_for(self.train.seed, "dropout", step, slots[0])
        return self._collate([examples[slot] for slot in slots], draws, seed=seed)

    def _draw(self, step: int, slot: int, example: Example) -> Views:
        """Draws on the CPU and from the place in the global batch, so that any rank would draw the same."""
        generator = torch.Generator().manual_seed(seed_for(self.train.seed, "example", step, slot))
        within, chance = torch.rand(2, generator=generator, dtype=torch.float64).tolist()
        sides = example.sides
        side = sides[seed_for(self.train.seed, "mirror", step, slot) % len(sides)]
        captions = self.keys.own_captions(side)
        caption = captions[seed_for(self.train.seed, "caption", step, slot) % len(captions)]
        if chance < self.keys.caption_dropout(side):
            caption = self.keys.caption("", side.conditions)
        # Each slot has its own stretch of the timesteps, so that every step sees all of them.
        quantile = (slot + within) / self.train.global_batch_size
        return self.method.prepare(
            self._read(side, caption), Randomness(generator, quantile, is_training=True)
        )

    def _read(self, example: Example, caption: Caption) -> CachedExample:
        if example.rejected:
            preferred, rejected = (self._read(clip, caption) for clip in example.clips)
            return replace(preferred, rejected=rejected)
        entries = {key: self.cache.read(key) for key in example.latent_keys}
        mean, std = (entries[example.target.key].pop(name).float() for name in ("mean", "std"))
        conditions = {
            role: entries[condition.key]
            for role, condition in example.conditions.items()
            if role not in self.joined_roles
        }
        others = {
            name: self.read_caption(other) for name, other in self.keys.beside(caption, example).items()
        }
        return CachedExample(example.bucket, mean, std, conditions, self.read_caption(caption), others)

    def _collate(self, examples: Sequence[Example], draws: Sequence[Views], *, seed: int) -> MicroBatch:
        is_pinned = self.gang.device.type == "cuda"
        views = {name: View.joined([draw[name] for draw in draws], is_pinned=is_pinned) for name in draws[0]}
        weights = torch.tensor([example.weight for example in examples])
        return MicroBatch(
            views, weights.pin_memory() if is_pinned else weights, seed, str(examples[0].bucket)
        )


def _read_ahead(load: Callable[[T], R], items: Iterable[T]) -> Iterator[R | Stale]:
    """Loads on threads. A bad cache entry is returned, not raised: the gang must first agree to stop."""

    def or_stale(item: T) -> R | Stale:
        try:
            return load(item)
        except Stale as error:
            return error

    return prefetched(or_stale, items, ahead=_STEPS_AHEAD, initializer=use_one_thread)
