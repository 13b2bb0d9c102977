"""The operator's Prometheus metrics."""

import collections
from collections.abc import Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from vft.protocol.status import ENDED, Phase, Status

TRANSITIONS = Counter("vft_transitions", "Times that a run has entered the phase.", ["phase"])
PASS_SECONDS = Histogram("vft_pass_seconds", "How long one pass over a run took.")
PASS_ERRORS = Counter("vft_pass_errors", "Passes that failed, and were repeated.")
EXCLUDED_NODES = Gauge("vft_excluded_nodes", "Nodes that no run may use.")
LEADER = Gauge("vft_leader", "1 on the replica that acts, and 0 on a standby.")

_statuses: dict[tuple[str, str], Status] = {}


def remember(namespace: str, name: str, status: Status) -> None:
    """Keeps only what the metrics need, since there may be thousands of runs."""
    _statuses[namespace, name] = Status(
        phase=status.phase, gpu_seconds=status.gpu_seconds, cost=status.cost, currency=status.currency
    )


def forget(namespace: str, name: str) -> None:
    _statuses.pop((namespace, name), None)


class _Runs(Collector):
    """The counters are those of each run's status, so they outlast the operator."""

    def collect(self) -> Iterator[Metric]:
        statuses = _statuses.copy()
        runs = GaugeMetricFamily("vft_runs", "Runs that are in the phase.", labels=["phase"])
        counts = collections.Counter(status.phase for status in statuses.values())
        for phase in Phase:
            runs.add_metric([phase], counts[phase])
        seconds = CounterMetricFamily(
            "vft_gpu_seconds", "How long a stage has held GPUs.", labels=["namespace", "run", "stage"]
        )
        cost = CounterMetricFamily(
            "vft_cost", "What a run's GPUs have cost.", labels=["namespace", "run", "currency"]
        )
        for key, status in statuses.items():
            for stage, held in status.gpu_seconds:
                # Prometheus counts an increase only from a series' first value, so that should be 0.
                if held or status.phase not in {*ENDED, Phase.SUSPENDED}:
                    seconds.add_metric([*key, stage], held)
            if status.cost is not None and status.currency:
                cost.add_metric([*key, status.currency], status.cost)
        yield from (runs, seconds, cost)


REGISTRY.register(_Runs())
for _phase in Phase:
    TRANSITIONS.labels(_phase)  # Prometheus sees no increase in a counter that starts at 1.
