"""Checks a gang's GPUs and network before it trains, and its GPUs' speed from then on."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

from vft.common.errors import BadNodeError, ExplainedError, UserError
from vft.protocol.stages import Floors, Network, Straggler
from vft_trainer.engine.gang import Gang
from vft_trainer.runtime.devices import seconds_for
from vft_trainer.runtime.matrix_products import multiplies_exactly, products

_PROBES = {"cuda": (4608, 150), "cpu": (256, 200)}
"""The side and the number of the products that are timed."""
_LEAST_SLOWDOWN = {"cuda": 1.25, "cpu": 2}
_SECONDS_BETWEEN_PROBES = 15
_PROBES_IN_A_ROW = 4
_LINK_BYTES = {"cuda": 64 << 20, "cpu": 4 << 20}


class Health:
    """All ranks must call each method, and all raise alike."""

    def __init__(self, gang: Gang, pods: int) -> None:
        self._gang = gang
        self._pods = pods
        self._pod_size = gang.size // pods
        self._probed_at = time.monotonic()
        self._slow_in_a_row = [0] * gang.size
        self.straggler: Straggler | None = None

    def check(self, floors: Floors, network: Network | None) -> None:
        for rank, is_exact in enumerate(self._gang.gather(multiplies_exactly(self._gang.device))):
            if not is_exact:
                message = f"the GPU of rank {rank} gives wrong matrix products"
                raise BadNodeError(message, pod=rank // self._pod_size, is_certain=True)
        if floors.teraflops:
            self._check_speed(floors.teraflops)
        if floors.gigabytes_per_second and network:
            self._check_network(floors.gigabytes_per_second, network)

    def is_probe_due(self) -> bool:
        """For this rank alone."""
        return self._gang.size > 1 and time.monotonic() - self._probed_at > _SECONDS_BETWEEN_PROBES

    def probe(self) -> None:
        """Times the same work on every rank. A step's time would not do: all wait for the slowest."""
        rates = self._teraflops()
        self._probed_at = time.monotonic()
        slowdowns = [
            statistics.median(rates[:rank] + rates[rank + 1 :]) / own for rank, own in enumerate(rates)
        ]
        least = _LEAST_SLOWDOWN[self._gang.device.type]
        counts = zip(self._slow_in_a_row, slowdowns, strict=True)
        self._slow_in_a_row = [count + 1 if slowdown >= least else 0 for count, slowdown in counts]
        steady = (
            Straggler(rank=rank, pod=rank // self._pod_size, slowdown=round(slowdowns[rank], 2))
            for rank, count in enumerate(self._slow_in_a_row)
            if count >= _PROBES_IN_A_ROW
        )
        self.straggler = max(steady, key=lambda each: each.slowdown, default=None)

    @functools.cached_property
    def _products(self) -> tuple[Callable[[], None], int]:
        multiply, operations = products(self._gang.device, *_PROBES[self._gang.device.type])
        multiply()  # The first run also plans, and wakes the clocks.
        return multiply, operations

    def _teraflops(self) -> list[float]:
        multiply, operations = self._products
        return self._gang.gather(operations / seconds_for(multiply, self._gang.device) / 1e12)

    def _check_speed(self, floor: float) -> None:
        rates = list(map(max, self._teraflops(), self._teraflops()))
        slow = {rank // self._pod_size for rank, rate in enumerate(rates) if rate < floor}
        if not slow:
            return
        rank = rates.index(min(rates))
        message = f"rank {rank} multiplies at {rates[rank]:.3g} TFLOP/s, and the pool's floor is {floor:g}"
        if len(slow) == self._pods > 1:
            raise UserError(f"{message}; no node of the gang reaches it, so check health.minTeraflops")
        # With no other node to compare with, the floor may as well be too high.
        raise BadNodeError(
            message, pod=rank // self._pod_size, is_certain=False, may_follow_the_run=self._pods == 1
        )

    def _check_network(self, floor: float, network: Network) -> None:
        if network.gigabytes_per_second >= floor:
            return
        message = f"the gang's all-reduce runs at {network}, and the pool's floor is {floor:g} GB/s"
        if self._pods > 2 and (pod := pod_with_slow_links(self._link_seconds())) is not None:
            raise BadNodeError(
                f"{message}; pod {pod} is slow to both its neighbours", pod=pod, is_certain=False
            )
        raise ExplainedError(message)

    def _link_seconds(self) -> list[float]:
        """For each pod, the slowest of its ranks' round trips to the next pod's. No pod is in two at once."""
        gang, pods = self._gang, self._pods
        pod = gang.rank // self._pod_size
        payload = torch.zeros(_LINK_BYTES[gang.device.type], dtype=torch.uint8, device=gang.device)
        turns = [2 if first == pods - 1 else first % 2 for first in range(pods)]

        def round_trip(offset: int, *calls: Callable[[torch.Tensor, int], object]) -> float:
            peer = (gang.rank + offset * self._pod_size) % gang.size
            return seconds_for(lambda: [call(payload, peer) for call in calls], gang.device)

        seconds = []
        for turn, _ in itertools.product(range(3), range(2)):  # The first of the two connects.
            gang.barrier()
            if turns[pod] == turn:
                seconds.append(round_trip(1, dist.send, dist.recv))
            elif turns[pod - 1] == turn:
                round_trip(-1, dist.recv, dist.send)
        by_rank = gang.gather(min(seconds))
        return [max(by_rank[at : at + self._pod_size]) for at in range(0, gang.size, self._pod_size)]


def pod_with_slow_links(seconds: Sequence[float]) -> int | None:
    """The only pod of a ring whose two links take over twice the fastest one's time. Link n leaves pod n."""
    slow = [taken > 2 * min(seconds) for taken in seconds]
    pods = [pod for pod in range(len(slow)) if slow[pod] and slow[pod - 1]]
    return pods[0] if len(pods) == 1 else None
