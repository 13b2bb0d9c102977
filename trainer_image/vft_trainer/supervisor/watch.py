"""Starts a pod's workers and decides, from what they post, how the pod ended."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from vft import stages
from vft.stages import Outcome, Stage, Task, Verdict
from vft_trainer.supervisor.mailbox import Mailbox

log = logging.getLogger(__name__)

STARTUP_SECONDS = 1800
"""The least silence allowed before a stage's first progress: nodes pull images at different speeds."""


def worker_count(task: Task) -> int:
    return max(stages.gpus_per_pod(task.stage, task.spec), 1)


def launch(task: Task, task_file: Path, index: int) -> subprocess.Popen[bytes]:
    arguments = ["-m", "vft_trainer.worker", str(task_file)]
    if task.stage is Stage.TRAIN:
        assert task.rendezvous
        arguments = [
            *("-m", "vft_trainer.agent"),
            "--rdzv-backend=static",
            f"--rdzv-conf=timeout={STARTUP_SECONDS}",
            f"--nnodes={task.pods}",
            f"--node-rank={index}",
            f"--nproc-per-node={worker_count(task)}",
            f"--master-addr={task.rendezvous.host}",
            f"--master-port={task.rendezvous.port}",
            "--max-restarts=0",
            *arguments,
        ]
    return subprocess.Popen([sys.executable, *arguments], env=_environment(task))


def _environment(task: Task) -> dict[str, str]:
    # Left alone, torchrun gives each rank one thread, and torch takes one for each core of the node.
    cpus = int(os.environ.get(stages.CPUS_VARIABLE) or len(os.sched_getaffinity(0)))
    defaults = {
        "OMP_NUM_THREADS": str(max(cpus // worker_count(task), 1)),
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    accelerator = "cuda" if stages.gpus_per_pod(task.stage, task.spec) else "cpu"
    return defaults | dict(os.environ) | {"DS_ACCELERATOR": accelerator}


class Watch:
    def __init__(self, child: subprocess.Popen[bytes], mailbox: Mailbox, *, workers: int, patience: float):
        self._child, self._mailbox, self._workers, self._patience = child, mailbox, workers, patience
        self._stopping = False
        mailbox.beat()

    def until_the_end(self, stop: threading.Event) -> Outcome:
        try:
            while (outcome := self._look(stop.is_set())) is None:
                time.sleep(0.05)
            return outcome
        finally:
            self._kill_everything()

    def _look(self, asked_to_stop: bool) -> Outcome | None:
        """Workers post only after their last upload, so torchrun's slow and fragile exit is not awaited."""
        exited = self._child.poll() is not None
        outcomes = self._mailbox.outcomes()
        cause = stages.first_cause(outcomes) if outcomes else None
        if cause and (len(outcomes) == self._workers or cause.verdict in {Verdict.REFUSED, Verdict.CRASHED}):
            return cause
        if exited and self._stopping:
            return Outcome(verdict=Verdict.INTERRUPTED, message="stopped on request")
        if exited:
            message = "a worker died without a word, as when the kernel ends it for lack of memory"
            return Outcome(verdict=Verdict.CRASHED, message=message)
        if asked_to_stop and not self._stopping:
            self._stopping = True
            if len(self._mailbox.pids()) < self._workers:
                return Outcome(verdict=Verdict.INTERRUPTED, message="stopped on request while starting")
            self._signal_workers(signal.SIGTERM)  # Past torchrun, which would kill them after 30 s.
        patience = self._patience if self._mailbox.progress() else max(self._patience, STARTUP_SECONDS)
        if time.time() - self._mailbox.last_beat() > patience:
            return self._declare_hung(patience)
        return None

    def _declare_hung(self, patience: float) -> Outcome:
        message = f"no sign of life for {stages.duration(patience)}; the log has each worker's stack"
        outcome = Outcome(verdict=Verdict.HUNG, message=message)
        log.error(message)
        self._signal_workers(signal.SIGUSR1, pause=0.2)
        return outcome

    def _signal_workers(self, number: signal.Signals, pause: float = 0) -> None:
        for pid in self._mailbox.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
            time.sleep(pause)

    def _kill_everything(self) -> None:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._child.wait()
