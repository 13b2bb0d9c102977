"""Counts the time for which a run's pods have held GPUs, and what that has cost."""

import collections
from datetime import datetime, timedelta

from vft.protocol.stage_table import gpus_per_pod
from vft.protocol.status import GpuSeconds, Status
from vft_operator.config import Config
from vft_operator.observed import Observed, ObservedPod

_LONGEST_UNWRITTEN = timedelta(minutes=1)


def with_usage(status: Status, observed: Observed, config: Config, now: datetime) -> Status:
    """Adds the time since the last count. That alone is worth a write once a minute, or as a pod ends.

    A pod counts with the GPUs and the pool that it was made for, whatever the spec has come to say.
    """
    added: collections.Counter[str] = collections.Counter()
    cost, currency = status.cost, status.currency
    is_due = status != observed.status
    for pod in observed.pods:
        held = _time_held(pod, status.counted_until, now)
        if not (held and pod.stage and pod.compute):
            continue
        spec = observed.spec.but(compute=pod.compute)
        if not (seconds := gpus_per_pod(pod.stage, spec) * round(held.total_seconds())):
            continue
        added[pod.stage] += seconds
        is_due |= held >= _LONGEST_UNWRITTEN or bool(pod.ended_at or pod.deletion_deadline)
        if (pool := config.pools.get(config.pool_name(spec))) and (price := pool.price):
            so_far = cost if cost and currency == price.currency else 0  # Two currencies have no sum.
            cost, currency = round(so_far + seconds / 3600 * price.per_gpu_hour, 6), price.currency
    if not (added and is_due):
        return status
    totals = {stage: seconds + added[stage] for stage, seconds in status.gpu_seconds}
    return status.but(
        gpu_seconds=GpuSeconds(**totals),
        gpu_hours=round(sum(totals.values()) / 3600, 3),
        counted_until=now,
        cost=cost,
        currency=currency,
    )


def _time_held(pod: ObservedPod, since: datetime | None, now: datetime) -> timedelta:
    """A pod holds its GPUs from when it is placed, so pulling its image counts."""
    if not pod.placed_at or (pod.finished and not pod.ended_at):
        return timedelta(0)
    end = min(time for time in (now, pod.ended_at, pod.deletion_deadline) if time)
    return max(end - max(pod.placed_at, since or pod.placed_at), timedelta(0))
