"""Runs a pod's workers until the stage has ended there, restarting a gang's where that may help."""

import logging
import os
import shutil
import textwrap
import threading
from collections.abc import Callable
from pathlib import Path

from vft.common import pod_environment
from vft.common.formatting import safe_to_show
from vft.protocol import stages
from vft.protocol.stages import Outcome, Progress, StageRequest, Verdict
from vft_trainer.supervisor import endpoint
from vft_trainer.supervisor.launch import launch, worker_count
from vft_trainer.supervisor.mailbox import Mailbox
from vft_trainer.supervisor.peers import Ending, Peers
from vft_trainer.supervisor.restart_in_place import CURABLE, RestartPolicy
from vft_trainer.supervisor.watchdog import Watchdog

log = logging.getLogger(__name__)

_CAUSE_CHARACTERS = 200


def shortened(message: str, characters: int) -> str:
    return safe_to_show(textwrap.shorten(message, characters))[:characters]


class Supervisor:
    def __init__(self, request: StageRequest, request_file: Path, index: int) -> None:
        self._request = request
        self._request_file = request_file
        self._index = index
        self._mailbox = Mailbox.of(request, index)
        self._peers = Peers(request, index)
        self._policy = RestartPolicy(request)

    def run(self, stop: threading.Event, on_causing_restart: Callable[[], None]) -> Outcome:
        request = self._request
        if request.progress_port:
            host = os.environ[pod_environment.ADDRESS_VARIABLE]
            endpoint.serve(
                self._progress, lambda: self._peers.own, request.stage, (host, request.progress_port)
            )
        while True:
            outcome = self._run_workers(stop)
            if stop.is_set() or not request.peers or outcome.verdict not in CURABLE:
                return outcome
            counts = self._mailbox.collectives(worker_count(request))
            endings = self._peers.exchange(Ending(outcome=outcome, collectives=counts), stop)
            self._mailbox.clear()  # First, or the old ranks' progress would pass for that of the new ones.
            decision = self._policy.after(endings) if endings else outcome
            if isinstance(decision, Outcome):
                return decision.but(progress=outcome.progress)
            log.warning("Restarting in place, because %s", decision.cause)
            outcomes = [ending.outcome for ending in endings or ()]
            if stages.first_cause(outcomes) == outcomes[self._index]:
                on_causing_restart()
            for folder in request.scratch.glob(f"pod-{self._index}/worker-*"):
                shutil.rmtree(folder)

    def _run_workers(self, stop: threading.Event) -> Outcome:
        request = self._request
        restarts = self._policy.last.count if self._policy.last else 0
        self._mailbox.reserve_outcomes(worker_count(request))
        child = launch(request, self._request_file, self._index, restarts)
        outcome = Watchdog(request, self._index, child, self._mailbox, self._peers).wait_for_outcome(stop)
        if outcome.verdict is Verdict.REFUSED and restarts and not self._mailbox.progress():
            # A GPU that is gone or full may be what the last failure left behind, so new pods must judge.
            outcome = outcome.but(verdict=Verdict.CRASHED)
        return outcome.but(progress=self._progress())

    def _progress(self) -> Progress | None:
        progress, restart = self._mailbox.progress(), self._policy.last
        if not restart:
            return progress
        restart = restart.but(cause=shortened(restart.cause, _CAUSE_CHARACTERS), is_under_way=not progress)
        return (progress or Progress(done=0, total=0, saved=restart.saved)).but(restart=restart)
