"""`vft run`: the operator's stages, as processes on this machine."""

import contextlib
import importlib.util
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from vft import stages
from vft.errors import ExplainedError, Interrupted, UserError
from vft.spec import Spec
from vft.spec.resolved import with_gpus
from vft.stages import Address, Outcome, Plan, Stage, Task, Verdict

log = logging.getLogger(__name__)

_SECONDS_TO_FOLLOW = 10
"""How long a gang's other pods get to end by themselves once one has failed."""


@dataclass(frozen=True)
class _Pod:
    process: subprocess.Popen[bytes]
    outcome_file: Path

    def outcome(self) -> Outcome:
        if self.outcome_file.exists():
            return Outcome.model_validate_json(self.outcome_file.read_bytes())
        return Outcome(verdict=Verdict.CRASHED, message=f"a supervisor ended with {self.process.returncode}")


def require_trainer() -> None:
    if importlib.util.find_spec("deepspeed") is None:
        raise UserError(
            "this command trains here, so it needs the package installed with its [trainer] extra"
        )


def run_locally(spec: Spec, *, folder: Path) -> None:
    """Returns once the run is complete. Relative paths in the spec start at `folder`."""
    if spec.suspend:
        raise UserError("spec.suspend is true, so nothing was run")
    require_trainer()
    gpus = [] if spec.compute.gpus_per_node == 0 else _visible_gpus()
    spec = _fit(spec, len(gpus))
    stage: Stage | None = Stage.SCAN
    plan, rescans = Plan(), 0
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        (Path(scratch) / "models").mkdir()
        while stage:
            outcome = _run_stage(stage, spec, plan, gpus, folder=folder, scratch=Path(scratch))
            plan = outcome.plan or plan
            if outcome.verdict is Verdict.COMPLETE:
                stage = stages.stage_after(stage, plan)
            elif outcome.verdict is Verdict.STALE and rescans < stages.MAX_FAILURES:
                log.warning("Scanning again: %s", outcome.message)
                stage, rescans = Stage.SCAN, rescans + 1
            elif outcome.verdict is Verdict.INTERRUPTED:
                raise Interrupted(f"{outcome.message}; run the same command to continue")
            else:
                raise ExplainedError(outcome.message)


def _visible_gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu not in {"", "-1"}]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


def _fit(spec: Spec, gpus: int) -> Spec:
    nodes, per_node = spec.compute.nodes, spec.compute.gpus_per_node
    if per_node is None:
        per_node = max(gpus // nodes, 1)
    if nodes * per_node > gpus:
        raise UserError(
            f"the job needs {nodes * per_node} GPU(s) and this machine shows {gpus};"
            " set compute.gpusPerNode: 0 to train on the CPU"
        )
    return with_gpus(spec, per_node)


def _run_stage(
    stage: Stage, spec: Spec, plan: Plan, gpus: list[str], *, folder: Path, scratch: Path
) -> Outcome:
    count, share = stages.pod_count(stage, spec, plan), stages.gpus_per_pod(stage, spec)
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        here = Path(name)
        task = Task(
            stage=stage,
            spec=spec,
            pods=count,
            scratch=here,
            model_cache=scratch / "models",
            rendezvous=Address(host="127.0.0.1", port=_free_port()) if stage is Stage.TRAIN else None,
        )
        (here / "task.json").write_text(task.model_dump_json(), encoding="utf-8")
        pods: list[_Pod] = []
        with _forwarding_signals(pods):
            for index in range(count):
                env = {
                    stages.INDEX_VARIABLE: str(index),
                    stages.CPUS_VARIABLE: str(max(len(os.sched_getaffinity(0)) // count, 1)),
                    "CUDA_VISIBLE_DEVICES": ",".join(gpus[index * share : (index + 1) * share]),
                    "GLOO_SOCKET_IFNAME": "lo",
                    "NCCL_SOCKET_IFNAME": "lo",
                    "PYTHONSAFEPATH": "1",  # A script beside the job file must not shadow a module.
                }
                outcome = here / f"outcome-{index}.json"
                command = [sys.executable, "-m", "vft_trainer.supervisor", f"{here}/task.json", str(outcome)]
                # A session of its own, so that Ctrl-C reaches the stage only as an orderly stop.
                process = subprocess.Popen(command, cwd=folder, env=os.environ | env, start_new_session=True)
                pods.append(_Pod(process, outcome))
            _wait(pods)
        return stages.first_cause(pod.outcome() for pod in pods)


def _wait(pods: list[_Pod]) -> None:
    deadline = float("inf")
    while running := [pod for pod in pods if pod.process.poll() is None]:
        if any(pod.process.returncode for pod in pods):
            deadline = min(deadline, time.monotonic() + _SECONDS_TO_FOLLOW)
        if time.monotonic() > deadline:
            for pod in running:
                pod.process.kill()
        time.sleep(0.05)


@contextlib.contextmanager
def _forwarding_signals(pods: list[_Pod]) -> Iterator[None]:
    def forward(*_: object) -> None:
        for pod in pods:
            pod.process.terminate()

    previous = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
