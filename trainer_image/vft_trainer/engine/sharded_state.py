"""The trained weights and the optimizer's state by parameter, however ZeRO has divided them."""

import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch
import torch.distributed as dist

from vft_trainer.engine.gang import Gang
from vft_trainer.engine.moving_average import MovingAverage
from vft_trainer.engine.optimizers.base import Optimizer
from vft_trainer.families.part import Tensors

WEIGHT = "weight"
"""The part of the state that is not the optimizer's. All parts are in fp32."""
EMA = "ema"


@dataclass(frozen=True)
class Fragment:
    """The stretch of a flattened parameter that this rank holds, and its place in one of the masters."""

    start: int
    length: int
    master: int
    offset: int

    def of_parameter(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.flatten().narrow(0, self.start, self.length)

    def of_masters(self, masters: list[torch.Tensor]) -> torch.Tensor:
        return masters[self.master].view(-1).narrow(0, self.offset, self.length)


@dataclass(frozen=True)
class Snapshot:
    """This rank's fragments, copied to the host. Training can go on while they are put together."""

    fragments: Mapping[str, Fragment]
    pieces: dict[str, Tensors]
    """By part and name."""
    shapes: Mapping[str, torch.Size]
    gang: Gang

    def is_finite(self) -> bool:
        return all(piece.isfinite().all() for pieces in self.pieces.values() for piece in pieces.values())

    def collect(self, part: str, owners: Mapping[str, int]) -> Tensors:
        """The whole tensors that this rank owns, of those that have an owner. All ranks must call this."""
        gang = self.gang
        group = gang.background_group
        held = gang.gather(self.fragments, in_background=True)
        pieces = self.pieces[part]
        tensors = {}
        transfers = []
        for tag, (name, shape) in enumerate(self.shapes.items()):
            if name not in owners:
                continue
            if owners[name] != gang.rank:
                if name in pieces:
                    transfers.append(dist.isend(pieces[name], owners[name], group, tag))
            elif name in pieces and len(pieces[name]) == shape.numel():
                tensors[name] = pieces[name].view(shape)
            else:
                tensors[name] = torch.empty(shape)
                for rank in (rank for rank, fragments in enumerate(held) if name in fragments):
                    place = held[rank][name].of_parameter(tensors[name])
                    if rank == gang.rank:
                        place.copy_(pieces[name])
                    else:
                        transfers.append(dist.irecv(place, rank, group, tag))
        for transfer in filter(None, transfers):
            transfer.wait()
        return tensors


@dataclass
class ShardedState:
    shapes: Mapping[str, torch.Size]
    optimizer: Optimizer
    masters: list[torch.Tensor]
    fragments: Mapping[str, Fragment]
    average: MovingAverage | None
    gang: Gang
    is_replicated: bool

    def __post_init__(self) -> None:
        self.parts = (WEIGHT, *self.optimizer.parts, *([EMA] if self.average else []))
        self.exported_part = EMA if self.average else WEIGHT
        self.owners = _balanced(self.shapes, self.gang.size)
        """The rank that saves each parameter."""
        self._to_copy = {
            name: fragment
            for name, fragment in self.fragments.items()
            if not self.is_replicated or self.owners[name] == self.gang.rank
        }

    @torch.no_grad()
    def snapshot(self, parts: Iterable[str]) -> Snapshot:
        def copied(part: str) -> Tensors:
            values = self._values(part)
            return {
                name: fragment.of_masters(values).to("cpu", copy=True)
                for name, fragment in self._to_copy.items()
            }

        return Snapshot(self._to_copy, {part: copied(part) for part in parts}, self.shapes, self.gang)

    @torch.no_grad()
    def set_weight(self, name: str, whole: torch.Tensor) -> None:
        """Also starts any moving average from it."""
        for part in {WEIGHT, self.exported_part}:
            self._set(self._values(part), name, whole)

    @torch.no_grad()
    def whole_weight(self, name: str) -> torch.Tensor:
        """From the masters, on the device. All ranks must call this."""
        whole = torch.zeros(self.shapes[name], device=self.gang.device)
        if fragment := self._to_copy.get(name):
            fragment.of_parameter(whole).copy_(fragment.of_masters(self.masters))
        dist.all_reduce(whole)
        return whole

    @torch.no_grad()
    def restore_average(self, read: Callable[[str, str], torch.Tensor], updates: int | None) -> None:
        """`train.ema` may have been added or removed since the checkpoint."""
        if self.average and updates:
            self.average.updates = updates
            for name in self.shapes:
                self._set(self.average.values, name, read(name, EMA))

    @torch.no_grad()
    def restore_optimizer(self, read: Callable[[str, str], torch.Tensor]) -> None:
        for part in self.optimizer.parts:
            values = self._values(part)
            for name in self.shapes:
                self._set(values, name, read(name, part))
            for master, value in zip(self.masters, values, strict=True):
                self.optimizer.write(master, part, value)

    def _set(self, values: list[torch.Tensor], name: str, whole: torch.Tensor) -> None:
        if fragment := self.fragments.get(name):
            fragment.of_masters(values).copy_(fragment.of_parameter(whole))

    def _values(self, part: str) -> list[torch.Tensor]:
        if self.average and part == EMA:
            return self.average.values
        return [master if part == WEIGHT else self.optimizer.read(master, part) for master in self.masters]


def _balanced(shapes: Mapping[str, torch.Size], ranks: int) -> dict[str, int]:
    """From the largest down, each parameter goes to the rank that has least."""
    loads = [(0, rank) for rank in range(ranks)]
    owners = {}
    for name in sorted(shapes, key=lambda name: -shapes[name].numel()):
        load, owners[name] = loads[0]
        heapq.heapreplace(loads, (load + shapes[name].numel(), owners[name]))
    return owners
