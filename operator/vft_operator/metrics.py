"""The operator's Prometheus metrics."""

from functools import partial

from prometheus_client import Counter, Gauge, Histogram

from vft.status import Phase

TRANSITIONS = Counter("vft_transitions", "Times that a run has entered the phase.", ["phase"])
PASS_SECONDS = Histogram("vft_pass_seconds", "How long one pass over a run took.")
PASS_ERRORS = Counter("vft_pass_errors", "Passes that failed, and were repeated.")
EXCLUDED_NODES = Gauge("vft_excluded_nodes", "Nodes that no run may use, as of the last pass.")

_RUNS = Gauge("vft_runs", "Runs that are in the phase.", ["phase"])
_phases: dict[tuple[str, str], Phase] = {}


def remember(namespace: str, name: str, phase: Phase) -> None:
    _phases[namespace, name] = phase


def forget(namespace: str, name: str) -> None:
    _phases.pop((namespace, name), None)


def _count(phase: Phase) -> int:
    return list(_phases.values()).count(phase)


for _phase in Phase:
    TRANSITIONS.labels(_phase)  # Prometheus sees no increase in a counter that starts at 1.
    _RUNS.labels(_phase).set_function(partial(_count, _phase))
