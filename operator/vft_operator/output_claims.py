"""Keeps two runs from using one output, in which they would take the lease from each other.

A run holds its output once its scan has passed there, which takes the credentials for it. Naming an output
is not enough to keep another namespace's run from it.
"""

import hashlib
import json
from collections.abc import Iterator

from vft.protocol import names
from vft.protocol.status import ENDED
from vft_operator.api import Api, Body, Kind
from vft_operator.config import Config
from vft_operator.scheduler import Key

_NOT_YET = "~"
"""Sorts after every timestamp."""


class OutputClaims:
    """Which runs name which output. The watch may be stale, so each other run is read live."""

    def __init__(self, api: Api, config: Config) -> None:
        self._api = api
        self._config = config
        self._by_run: dict[Key, str] = {}

    def remember(self, run: Body) -> None:
        self._by_run[_key(run)] = self.output_of(run)

    def forget(self, key: Key) -> None:
        self._by_run.pop(key, None)

    def output_of(self, run: Body) -> str:
        """A digest of the output. A folder, or a host name without a dot, differs by namespace."""
        storage = run["spec"]["storage"]
        namespace = run["metadata"]["namespace"]
        output = storage["output"].rstrip("/")
        identity = [output, namespace]
        if output.startswith("s3://"):
            named = run["spec"].get("compute", {}).get("pool") or run.get("status", {}).get("pool")
            pool = self._config.pools.get(named or self._config.default_pool)
            endpoint = storage.get("endpoint") or (pool and pool.storage and pool.storage.endpoint) or ""
            host = endpoint.partition("://")[2].rstrip("/").lower()
            identity = [output, host, namespace if host and "." not in host else ""]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]

    def problem(self, run: Body) -> str | None:
        for other in self._others_with_its_output(run):
            is_neighbour = other["metadata"]["namespace"] == run["metadata"]["namespace"]
            if not (_is_active(other) and (is_neighbour or self._has_proven_its_right(other))):
                continue
            if self._precedence(other) < self._precedence(run):
                user = "/".join(_key(other)) if is_neighbour else "another run"
                return (
                    f"storage.output is in use by {user};"
                    " wait until that run has ended and retry, or create this one with another output"
                )
        return None

    def _others_with_its_output(self, run: Body) -> Iterator[Body]:
        output = self.output_of(run)
        # A copy, since the watch's thread may change it meanwhile.
        keys = [key for key, named in self._by_run.copy().items() if named == output and key != _key(run)]
        for key in keys:
            if (other := self._api.get(Kind.RUN, *key)) and self.output_of(other) == output:
                yield other

    def _held_since(self, run: Body) -> str | None:
        held = run.get("status", {}).get("heldOutput", {})
        return str(held["since"]) if held.get("digest") == self.output_of(run) else None

    def _has_proven_its_right(self, run: Body) -> bool:
        """A run's own image can say that any scan has passed, and its Secret can point at any store."""
        return bool(self._held_since(run)) and not run["status"]["heldOutput"].get("isUnproven")

    def _precedence(self, run: Body) -> tuple[str, ...]:
        """A sort key: the output's holder, then a run that is under way, then a new or retried one."""
        status = run.get("status", {})
        started = _NOT_YET if status.get("phase") in ENDED else status.get("startedAt", _NOT_YET)
        return self._held_since(run) or _NOT_YET, started, run["metadata"]["creationTimestamp"], *_key(run)


def _key(run: Body) -> Key:
    return run["metadata"]["namespace"], run["metadata"]["name"]


def _is_active(run: Body) -> bool:
    """Whether a run is active, or about to be after an edit or a retry that has not been acted on."""
    metadata = run["metadata"]
    status = run.get("status", {})
    trigger = metadata["generation"], metadata.get("annotations", {}).get(names.RETRY_ANNOTATION)
    is_triggered = trigger != (status.get("observedGeneration"), status.get("observedRetry"))
    return "deletionTimestamp" not in metadata and (is_triggered or status.get("phase") not in ENDED)
