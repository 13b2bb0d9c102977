"""What the supervisors of a gang know of each other. Each only reads the others, at their /state."""

import threading
import time
from multiprocessing.pool import ThreadPool

import urllib3
from pydantic import ValidationError

from vft.common.records import Record
from vft.protocol.stages import Outcome, StageRequest

_SECONDS_BETWEEN_POLLS = 0.5
_SECONDS_UNREACHABLE = 15
_SECONDS_TO_STOP = 120
"""Ending a process that has a GPU can take long."""


class Ending(Record):
    """How a pod's ranks failed. It is shown only once they are all dead."""

    outcome: Outcome
    collectives: tuple[int, ...]
    """How many each rank had entered."""


class PodState(Record):
    endings: dict[int, Ending] = {}
    """By the number of restarts before them. A peer may be one behind, so the last two are kept."""
    is_overdue: bool = False
    """Whether none of its ranks has an excuse for a step that is long past due."""


class Peers:
    """While all is well, the first pod watches the others and they watch it, so that polls stay few."""

    def __init__(self, request: StageRequest, index: int) -> None:
        self.own = PodState()
        self._urls = [f"http://{host}:{request.progress_port}/state" for host in request.peers]
        self._index = index
        self._others = [pod for pod in range(request.pods) if pod != index]
        self._states: dict[int, PodState] = {}
        self._restarts = 0
        self._http = urllib3.PoolManager(num_pools=request.pods, timeout=2, retries=False)
        if self._urls and self._others:
            threading.Thread(target=self._keep_polling, daemon=True).start()

    def failure(self) -> Outcome | None:
        """The outcome of another pod's ranks, if they have failed since the last restart."""
        return next((ending.outcome for ending in self._endings().values()), None)

    def are_all_overdue(self, *, is_overdue: bool) -> bool:
        """Takes this pod's state. A peer that does not answer is left to Kubernetes."""
        self.own = self.own.but(is_overdue=is_overdue)
        states = self._states
        return is_overdue and all(peer in states and states[peer].is_overdue for peer in self._others)

    def exchange(self, ending: Ending, stop: threading.Event) -> list[Ending] | None:
        """Each pod's ending, once no rank is left anywhere. None if a pod has gone, or this one must."""
        recent = {
            number: ending for number, ending in self.own.endings.items() if number == self._restarts - 1
        }
        self.own = PodState(endings=recent | {self._restarts: ending})
        since = all_answered = time.monotonic()
        while len(endings := self._endings()) < len(self._others):
            now = time.monotonic()
            all_answered = now if len(self._states) == len(self._others) else all_answered
            if now - all_answered > _SECONDS_UNREACHABLE or now - since > _SECONDS_TO_STOP or stop.wait(0.05):
                return None
        self._restarts += 1
        return [known for _, known in sorted((endings | {self._index: ending}).items())]

    def _endings(self) -> dict[int, Ending]:
        found = ((index, state.endings.get(self._restarts)) for index, state in self._states.items())
        return {index: ending for index, ending in found if ending}

    def _keep_polling(self) -> None:
        pool = ThreadPool(min(len(self._others), 16))  # Unlike an executor's, its threads delay no exit.
        while True:
            watches_all = self._index == 0 or self.own.is_overdue or self._restarts in self.own.endings
            watched = self._others if watches_all else [0]
            states = zip(watched, pool.map(self._fetch, watched), strict=True)
            self._states = {index: state for index, state in states if state}
            time.sleep(_SECONDS_BETWEEN_POLLS)

    def _fetch(self, index: int) -> PodState | None:
        try:
            return PodState.model_validate_json(self._http.request("GET", self._urls[index]).data)
        except (urllib3.exceptions.HTTPError, ValidationError):
            return None
