"""Starts a pod's workers: one process, or torchrun with one for each GPU."""

import subprocess
import sys
from pathlib import Path

from vft import stages
from vft.stage_table import gpus_per_pod
from vft.stages import Stage, Task
from vft_trainer.environment import with_library_defaults


def worker_count(task: Task) -> int:
    return max(gpus_per_pod(task.stage, task.spec), 1)


def launch(task: Task, task_file: Path, index: int) -> subprocess.Popen[bytes]:
    arguments = ["-m", "vft_trainer.worker", str(task_file)]
    if task.stage is Stage.TRAIN:
        assert task.rendezvous
        arguments = [
            *("-m", "vft_trainer.agent"),
            "--rdzv-backend=static",
            f"--rdzv-conf=timeout={task.spec.compute.startup_timeout_seconds}",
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
    environment = with_library_defaults(cores=max(stages.cpu_count() // worker_count(task), 1))
    accelerator = "cuda" if gpus_per_pod(task.stage, task.spec) else "cpu"
    return {"HF_HUB_DISABLE_PROGRESS_BARS": "1"} | environment | {"DS_ACCELERATOR": accelerator}
