"""Reads this rank's share of each step from the cache and noises it, ahead of the loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from vft.errors import Stale
from vft_trainer.data.entries import Tensors, read_entry
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample
from vft_trainer.digest import seed_for
from vft_trainer.families import Family
from vft_trainer.pod import Pod
from vft_trainer.prefetch import prefetched
from vft_trainer.training.gang import Gang
from vft_trainer.training.objectives import Noised, Objective
from vft_trainer.training.order import Order

_STEPS_AHEAD = 2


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
        self._order, self._family, self._objective = order, family, objective
        self._train = train = pod.run.spec.train
        self._cache = pod.store(pod.run.spec.storage.cache)
        self._empty_prompt = CacheKeys(pod.run).text("")
        micro = train.micro_batch_size
        starts = range(gang.rank * micro, train.global_batch_size, gang.size * micro)
        self._slots = [range(start, start + micro) for start in starts]

    def after(self, done: int) -> Iterator[list[MicroBatch] | Stale]:
        """A bad cache entry is yielded, not raised: the gang must first agree to stop, and save."""
        return prefetched(self._load, self._order.after(done), ahead=_STEPS_AHEAD)

    def _load(self, item: tuple[int, list[Sample]]) -> list[MicroBatch] | Stale:
        step, samples = item
        try:
            return [self._micro_batch(step, samples, slots) for slots in self._slots]
        except Stale as error:
            return error

    def _micro_batch(self, step: int, samples: list[Sample], slots: range) -> MicroBatch:
        noised, texts = zip(*(self._example(step, slot, samples[slot]) for slot in slots), strict=True)
        return MicroBatch(
            noisy=torch.stack([each.latent for each in noised]),
            timestep=torch.stack([each.timestep for each in noised]),
            target=torch.stack([each.target for each in noised]),
            text={name: torch.stack([text[name] for text in texts]) for name in texts[0]},
            seed=seed_for(self._train.seed, "dropout", step, slots[0]),
        )

    def _example(self, step: int, slot: int, sample: Sample) -> tuple[Noised, Tensors]:
        """Drawn on the CPU from the sample's place in the global batch, so any rank would draw the same."""
        generator = torch.Generator().manual_seed(seed_for(self._train.seed, "example", step, slot))
        quantile, chance = torch.rand(2, generator=generator, dtype=torch.float64).tolist()
        posterior = read_entry(self._cache, sample.latent_key)
        mean, std = posterior["mean"].float(), posterior["std"].float()
        clean = self._family.arrange(mean + std * torch.randn(mean.shape, generator=generator))
        noised = self._objective.noise(clean, torch.randn(clean.shape, generator=generator), quantile)
        dropped = chance < self._train.caption_dropout
        return noised, read_entry(self._cache, self._empty_prompt if dropped else sample.text_key)
