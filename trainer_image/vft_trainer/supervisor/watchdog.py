"""Decides how a pod ended, from what its workers post and from their silence."""

import contextlib
import logging
import os
import signal
import subprocess
import threading
import time
from dataclasses import dataclass

import psutil

from vft.common.formatting import duration
from vft.protocol import stages
from vft.protocol.stages import Outcome, StageRequest, Verdict
from vft_trainer.supervisor.diagnose import diagnose_native_error, gpu_fault
from vft_trainer.supervisor.launch import worker_count
from vft_trainer.supervisor.mailbox import LEAST_HANG_SECONDS, Mailbox
from vft_trainer.supervisor.native_log import NativeLog
from vft_trainer.supervisor.nccl_log import NcclLog
from vft_trainer.supervisor.out_of_memory import out_of_memory
from vft_trainer.supervisor.peers import Peers

log = logging.getLogger(__name__)

_SECONDS_TO_LINGER = 2
"""How long a pod that has lost a peer waits, so that the pod which caused it is the first to fail."""
_SECONDS_TO_DIE = 20
_COLLECTIVE_VERDICTS = {Verdict.COMPLETE, Verdict.INTERRUPTED, Verdict.STALE}
"""Endings that all ranks reach together."""
_UNEXPLAINED_VERDICTS = {Verdict.CRASHED, Verdict.HUNG, Verdict.PEER_LOST}
"""Endings that may only be the consequence of an error in native code."""


@dataclass
class Watchdog:
    request: StageRequest
    index: int
    child: subprocess.Popen[bytes]
    mailbox: Mailbox
    peers: Peers

    def __post_init__(self) -> None:
        self._compute = self.request.spec.compute
        self._workers = worker_count(self.request)
        self._nccl_logs = [NcclLog(self.mailbox.nccl_log(worker)) for worker in range(self._workers)]
        self._native_logs = [NativeLog(self.mailbox.native_log(worker)) for worker in range(self._workers)]
        self._stop_time: float | None = None
        self._overdue_since: float | None = None
        self.mailbox.beat()

    def wait_for_outcome(self, stop: threading.Event) -> Outcome:
        try:
            while (
                outcome := self._reported_outcome()
                or self._stopped(stop)
                or self._peer_failed()
                or self._hung()
            ) is None:
                self._read_logs()
                time.sleep(0.05)
            self._read_logs()
            outcome = self._as_the_logs_explain(outcome)
            if outcome.verdict is Verdict.PEER_LOST and not self.request.peers:
                stop.wait(_SECONDS_TO_LINGER)
            return outcome
        finally:
            processes = psutil.Process().children(recursive=True)
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.child.wait()
            if self.request.peers:  # The next ranks need the GPUs, and as PID 1 this must reap these.
                psutil.wait_procs(processes, timeout=_SECONDS_TO_DIE)
            self._read_logs()

    def _read_logs(self) -> None:
        for native_log, nccl_log in zip(self._native_logs, self._nccl_logs, strict=True):
            native_log.pass_on()
            nccl_log.print_new_warnings()

    def _as_the_logs_explain(self, outcome: Outcome) -> Outcome:
        """Corrects an outcome: NCCL's own thread aborts a rank, or leaves its peers, for any cause.

        Every worker's logs are read, since a rank that has lost the aborted one may be the first to report.
        """
        is_in_doubt = outcome.culprit and outcome.culprit.may_follow_the_run
        if outcome.verdict not in _UNEXPLAINED_VERDICTS and not is_in_doubt:
            return outcome
        causes = [outcome]
        for worker, nccl_log in enumerate(self._nccl_logs):
            who = self._name(worker)
            if memory := nccl_log.memory_just_lacked:
                causes.append(out_of_memory(memory, who, self.request))
            if nccl_log.gpu_fault and (fault := gpu_fault(f"{who}: {nccl_log.gpu_fault}", self.index)):
                causes.append(fault)
            if native := self._native_cause(worker):
                causes.append(native)
        return stages.first_cause(causes)

    def _native_cause(self, worker: int) -> Outcome | None:
        words = self._native_logs[worker].last_words()
        return diagnose_native_error(words, self.request, pod=self.index, who=self._name(worker))

    def _name(self, worker: int) -> str:
        return f"rank {self.index * self._workers + worker}"

    def _reported_outcome(self) -> Outcome | None:
        """The pod's outcome, if it has one.

        Workers post only after their last upload, so torchrun's slow and fragile exit is not awaited.
        """
        exited = self.child.poll() is not None
        dead = {worker for worker, pid in self.mailbox.pids().items() if not psutil.pid_exists(pid)}
        posted = self.mailbox.outcomes()  # Read last, as a worker posts before it dies.
        outcomes = [*posted.values(), *(self._died(worker) for worker in dead - posted.keys())]
        if outcomes:
            cause = stages.first_cause(outcomes)
            if exited or len(outcomes) == self._workers or cause.verdict not in _COLLECTIVE_VERDICTS:
                return cause
        if exited:
            return Outcome(verdict=Verdict.CRASHED, message="the stage could not start; the log says why")
        return None

    def _died(self, worker: int) -> Outcome:
        if self._stop_time:  # One that has nothing to save yet does not catch the signal.
            return Outcome(verdict=Verdict.INTERRUPTED, message="stopped on request")
        self._read_logs()
        rank = self._name(worker)
        message = f"{rank} was killed, perhaps for lack of memory"
        if stacks := self.mailbox.fatal_log(worker).read_text(errors="replace"):
            log.error(stacks)
            message = f"{rank}: {stacks.splitlines()[0]}"
            if message.endswith("Aborted") and (words := self._native_logs[worker].last_words()):
                message = f"{rank} was aborted, after it wrote: {words}"
        return self._native_cause(worker) or Outcome(verdict=Verdict.CRASHED, message=message)

    def _stopped(self, stop: threading.Event) -> Outcome | None:
        if not stop.is_set():
            return None
        if self._stop_time is None:
            self._stop_time = time.time()
            if len(self.mailbox.pids()) < self._workers:
                return Outcome(verdict=Verdict.INTERRUPTED, message="stopped on request while starting")
            self._signal_workers(signal.SIGTERM)  # Past torchrun, which would kill them after 30 s.
        # Ranks that wait for a dead peer will never save, and must not hold their GPUs to the end of grace.
        overdue = time.time() - self._stop_time > self._compute.grace_seconds
        if overdue or self._seconds_since_heartbeat() > max(
            5 * self._step_seconds(), self._compute.grace_seconds / 3
        ):
            return Outcome(verdict=Verdict.INTERRUPTED, message="stopped on request, without saving")
        return None

    def _peer_failed(self) -> Outcome | None:
        """NCCL may wait for a dead rank until its time-out."""
        if not (failure := self.peers.failure()):
            return None
        if failure.verdict is Verdict.HUNG:
            self._signal_workers(signal.SIGUSR1, pause=0.2)
        return Outcome(verdict=Verdict.PEER_LOST, message="the ranks of another pod have failed")

    def _hung(self) -> Outcome | None:
        under_way = self.mailbox.progress() is not None
        timeout = self._compute.stall_timeout_seconds if under_way else self._compute.startup_timeout_seconds
        silence = self._seconds_since_heartbeat()
        if self.peers.are_all_overdue(is_overdue=under_way and self._is_overdue(silence)):
            problem = f"a step has made no progress for {duration(silence)}"
        elif silence > timeout:
            problem = f"no heartbeat for {duration(timeout)}" + ("" if under_way else " while starting")
        else:
            return None
        message = f"{problem}; the log has each rank's stack"
        outcome = Outcome(verdict=Verdict.HUNG, message=message)
        log.error(message)
        self._signal_workers(signal.SIGUSR1, pause=0.2)
        # Its peers notice within moments, and need them to log their own stacks before this pod leaves.
        time.sleep(_SECONDS_TO_LINGER)
        return outcome

    def _is_overdue(self, silence: float) -> bool:
        """It must have seemed so for a moment, in which ranks that were only asleep with us post again."""
        paces = self.mailbox.paces().values()
        if (
            silence <= LEAST_HANG_SECONDS
            or not paces
            or not all(pace.is_overdue(time.time()) for pace in paces)
        ):
            self._overdue_since = None
            return False
        self._overdue_since = self._overdue_since or time.monotonic()
        return time.monotonic() - self._overdue_since > _SECONDS_TO_LINGER

    def _seconds_since_heartbeat(self) -> float:
        return time.time() - self.mailbox.last_beat()

    def _step_seconds(self) -> float:
        progress = self.mailbox.progress()
        return (
            progress.seconds_left / (progress.total - progress.done)
            if progress and progress.seconds_left
            else 0
        )

    def _signal_workers(self, number: signal.Signals, pause: float = 0) -> None:
        for pid in self.mailbox.pids().values():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
            time.sleep(pause)
