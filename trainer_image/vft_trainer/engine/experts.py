"""The engines of a run as one. With `model.expert: both` there are two, which share only their steps."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch

from vft.errors import Interrupted, Stale
from vft.manifests import OptimizerState
from vft_trainer.engine.batch import MicroBatch
from vft_trainer.engine.deepspeed_engine import Engine, Update
from vft_trainer.engine.gang import Gang
from vft_trainer.engine.sharded_state import Snapshot

T = TypeVar("T")

PREFIXES = ("", "transformer_2/")
"""Of each expert's names in a snapshot, and so in a checkpoint."""


class Experts:
    def __init__(self, engines: Sequence[Engine], gang: Gang) -> None:
        self.engines = engines
        self._gang = gang
        self.shapes = _merged(engine.shapes for engine in engines)
        self.parts = engines[0].state.parts
        self.exported_part = engines[0].state.exported_part
        self.owners = _merged(engine.state.owners for engine in engines)
        """The rank that saves each parameter."""
        self.in_fp32 = set(_merged(dict.fromkeys(engine.in_fp32) for engine in engines))

    def train(self, micro_batches: list[MicroBatch], learning_rate: float) -> Update:
        """One step of each. The micro-batches are in the order of their experts."""
        updates = [
            engine.train([batch for batch in micro_batches if batch.expert == index], learning_rate)
            for index, engine in enumerate(self.engines)
        ]
        norms = [each.gradient_norm for each in updates if each.gradient_norm is not None]
        norm = math.hypot(*norms) if len(norms) == len(updates) else None
        return Update(torch.cat([each.losses for each in updates]), norm, updates[0].learning_rate)

    def evaluate(self, batch: MicroBatch) -> torch.Tensor:
        return self.engines[batch.expert].evaluate(batch)

    @contextlib.contextmanager
    def exported_weights(self) -> Iterator[None]:
        """Evaluates with any moving average. After a crash no peer may be left to undo it."""
        self._swap_with_averages()
        try:
            yield
        except (Interrupted, Stale):
            self._swap_with_averages()
            raise
        self._swap_with_averages()

    def _swap_with_averages(self) -> None:
        for engine in self.engines:
            engine.swap_with_average()

    def snapshot(self, parts: Sequence[str]) -> Snapshot:
        snapshots = [engine.state.snapshot(parts) for engine in self.engines]
        pieces = {part: _merged(each.pieces[part] for each in snapshots) for part in parts}
        return Snapshot(_merged(each.fragments for each in snapshots), pieces, self.shapes, self._gang)

    def restore(self, read: Callable[[str, str], torch.Tensor], states: Iterable[OptimizerState]) -> None:
        for engine, prefix, state in zip(self.engines, PREFIXES, states, strict=False):
            engine.restore(lambda name, part: read(prefix + name, part), state)  # noqa: B023 (called at once)


def of_expert(index: int, merged: Mapping[str, T]) -> dict[str, T]:
    """One expert's part of what has all their names."""
    second = PREFIXES[1]
    return {
        name.removeprefix(second): each
        for name, each in merged.items()
        if name.startswith(second) == bool(index)
    }


def _merged(by_expert: Iterable[Mapping[str, T]]) -> dict[str, T]:
    return {
        prefix + name: each
        for prefix, its in zip(PREFIXES, by_expert, strict=False)
        for name, each in its.items()
    }
