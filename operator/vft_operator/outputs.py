"""Keeps two runs from using one output, in which they would take the lease from each other."""

import threading
from collections.abc import Iterator

from vft import names
from vft.status import ENDED
from vft_operator.api import Api, Body, Kind
from vft_operator.scheduler import Key

_NOT_YET = "~"
"""Sorts after every timestamp."""


class Outputs:
    """Knows from the watch which runs name an output. That may be stale, so each rival is read live."""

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
        for rival in self._rivals(run):
            if _is_active(rival) and _precedence(rival) < _precedence(run):
                return (
                    f"storage.output is in use by {'/'.join(_key(rival))};"
                    " wait until that run has ended and retry, or create this one with another output"
                )
        return None

    def _rivals(self, run: Body) -> Iterator[Body]:
        output = _output(run)
        with self._lock:
            keys = [key for key, each in self._by_run.items() if each == output and key != _key(run)]
        for key in keys:
            if (rival := self._api.get(Kind.RUN, *key)) and _output(rival) == output:
                yield rival


def _key(run: Body) -> Key:
    return run["metadata"]["namespace"], run["metadata"]["name"]


def _output(run: Body) -> tuple[str, ...]:
    """A folder, or a host name without a dot, is another one in each namespace."""
    storage, namespace = run["spec"]["storage"], run["metadata"]["namespace"]
    output = storage["output"].rstrip("/")
    if not output.startswith("s3://"):
        return output, namespace
    host = storage.get("endpoint", "").partition("://")[2].rstrip("/").lower()
    return output, host, namespace if host and "." not in host else ""


def _is_active(run: Body) -> bool:
    """Or about to be, after an edit or a retry that has not been acted on."""
    metadata, status = run["metadata"], run.get("status", {})
    wish = metadata["generation"], metadata.get("annotations", {}).get(names.RETRY_ANNOTATION)
    is_woken = wish != (status.get("observedGeneration"), status.get("observedRetry"))
    return "deletionTimestamp" not in metadata and (is_woken or status.get("phase") not in ENDED)


def _precedence(run: Body) -> tuple[str, ...]:
    """One that is under way comes before one that is new or retried."""
    status = run.get("status", {})
    since = _NOT_YET if status.get("phase") in ENDED else status.get("startedAt", _NOT_YET)
    return since, run["metadata"]["creationTimestamp"], *_key(run)
