"""Starts a pod's workers: one process, or torchrun with one for each GPU."""

import subprocess
import sys
from pathlib import Path

from vft.common import pod_environment
from vft.protocol.stage_table import gpus_per_pod
from vft.protocol.stages import Stage, StageRequest
from vft_trainer.supervisor.environment import with_library_defaults


def worker_count(request: StageRequest) -> int:
    return max(gpus_per_pod(request.stage, request.spec), 1)


def launch(
    request: StageRequest, request_file: Path, index: int, restarts: int = 0
) -> subprocess.Popen[bytes]:
    """Each restart meets at the next port, so that nothing of the ranks before it can join."""
    arguments = ["-m", "vft_trainer.stages.worker", str(request_file)]
    if request.stage is Stage.TRAIN:
        assert request.rendezvous
        arguments = [
            *("-m", "vft_trainer.runtime.torchrun"),
            "--rdzv-backend=static",
            f"--rdzv-conf=timeout={request.spec.compute.startup_timeout_seconds}",
            f"--nnodes={request.pods}",
            f"--node-rank={index}",
            f"--nproc-per-node={worker_count(request)}",
            f"--master-addr={request.rendezvous.host}",
            f"--master-port={request.rendezvous.port + restarts}",
            "--max-restarts=0",
            f"--log-dir={request.scratch}/pod-{index}/torchrun",  # Or it leaves a temporary folder behind.
            *arguments,
        ]
    return subprocess.Popen([sys.executable, *arguments], env=_environment(request))


def _environment(request: StageRequest) -> dict[str, str]:
    environment = with_library_defaults(cores=max(pod_environment.cpu_count() // worker_count(request), 1))
    accelerator = "cuda" if gpus_per_pod(request.stage, request.spec) else "cpu"
    return {"HF_HUB_DISABLE_PROGRESS_BARS": "1"} | environment | {"DS_ACCELERATOR": accelerator}
