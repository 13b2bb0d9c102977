"""What the ranks of one attempt do together."""

import signal
import threading
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from vft_trainer.engine.context_group import ContextGroup

T = TypeVar("T")


@dataclass(frozen=True)
class Gang:
    """The ranks, all of which must call each method. Small values go over gloo, past the GPUs' queues."""

    rank: int
    size: int
    device: torch.device
    group: Any
    background_group: Any
    """For the checkpoint thread, whose messages must not mix with the loop's."""
    context: ContextGroup = field(default_factory=ContextGroup)
    """The consecutive ranks with which this one shares its examples."""

    @property
    def replica(self) -> int:
        """The index of this rank's context group. Each group has other examples."""
        return self.rank // self.context.size

    @property
    def replicas(self) -> int:
        return self.size // self.context.size

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def any(self, *flags: bool) -> list[bool]:
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes, group=self.group)
        return [bool(count) for count in votes.tolist()]

    def stack(self, values: torch.Tensor) -> torch.Tensor:
        """A row for each rank, on the host and in fp64."""
        rows = torch.zeros(self.size, *values.shape, dtype=torch.float64)
        rows[self.rank] = values
        dist.all_reduce(rows, group=self.group)
        return rows

    def gather(self, value: T, *, in_background: bool = False) -> list[T]:
        values = [value] * self.size
        dist.all_gather_object(values, value, group=self.background_group if in_background else self.group)
        return values

    def first(self, value: T | None) -> T | None:
        """The value of the lowest rank that has one."""
        return next((found for found in self.gather(value) if found is not None), None)

    def broadcast(self, tensor: torch.Tensor, source: int) -> torch.Tensor:
        tensor = tensor.to(self.device)
        dist.broadcast(tensor, source)
        return tensor

    def barrier(self) -> None:
        dist.barrier(group=self.group)


def stop_on_sigterm() -> threading.Event:
    """Turns SIGTERM into an event.

    Until then it ends the rank, which is right while it has nothing to save.
    """
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    return stop
