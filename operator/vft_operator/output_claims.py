"""Keeps two runs from using one output, in which they would take the lease from each other."""

import threading
from collections.abc import Iterator

from vft import names
from vft.status import ENDED
from vft_operator.api import Api, Body, Kind
from vft_operator.scheduler import Key

_NOT_YET = "~"
"""Sorts after every timestamp."""


class OutputClaims:
    """Which runs name which output. The watch may be stale, so each other run is read live."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._by_run: dict[Key, tuple[str, ...]] = {}

    def remember(self, run: Body) -> None:
        with self._lock:
            self._by_run[_key(run)] = _output(run)

    def forget(self, key: Key) -> None:
        with self._lock:
            self._by_run.pop(key, None)

    def problem(self, run: Body) -> str | None:
        for other in self._others_with_its_output(run):
            if _is_active(other) and _precedence(other) < _precedence(run):
                return (
                    f"storage.output is in use by {'/'.join(_key(other))};"
                    " wait until that run has ended and retry, or create this one with another output"
                )
        return None

    def _others_with_its_output(self, run: Body) -> Iterator[Body]:
        output = _output(run)
        with self._lock:
            keys = [key for key, each in self._by_run.items() if each == output and key != _key(run)]
        for key in keys:
            if (other := self._api.get(Kind.RUN, *key)) and _output(other) == output:
                yield other


def _key(run: Body) -> Key:
    return run["metadata"]["namespace"], run["metadata"]["name"]


def _output(run: Body) -> tuple[str, ...]:
    """An output's identity. A folder, or a host name without a dot, is another one in each namespace."""
    storage = run["spec"]["storage"]
    namespace = run["metadata"]["namespace"]
    output = storage["output"].rstrip("/")
    if not output.startswith("s3://"):
        return output, namespace
    host = storage.get("endpoint", "").partition("://")[2].rstrip("/").lower()
    return output, host, namespace if host and "." not in host else ""


def _is_active(run: Body) -> bool:
    """Whether a run is active, or about to be after an edit or a retry that has not been acted on."""
    metadata = run["metadata"]
    status = run.get("status", {})
    trigger = metadata["generation"], metadata.get("annotations", {}).get(names.RETRY_ANNOTATION)
    is_triggered = trigger != (status.get("observedGeneration"), status.get("observedRetry"))
    return "deletionTimestamp" not in metadata and (is_triggered or status.get("phase") not in ENDED)


def _precedence(run: Body) -> tuple[str, ...]:
    """A sort key: a run that is under way comes before one that is new or retried."""
    status = run.get("status", {})
    since = _NOT_YET if status.get("phase") in ENDED else status.get("startedAt", _NOT_YET)
    return since, run["metadata"]["creationTimestamp"], *_key(run)
