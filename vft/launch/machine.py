"""Runs one attempt at one stage on this machine, with a supervisor process in place of each pod."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from vft.common import pod_environment
from vft.common.scratch import reserve
from vft.launch.locate import starting_at
from vft.launch.previews import previewing
from vft.protocol.stage_table import STAGES, gpus_per_pod
from vft.protocol.stages import Address, Outcome, Plan, Stage, StageRequest, Verdict
from vft.spec import Spec
from vft.store import open_store


@dataclass(frozen=True)
class _Pod:
    process: subprocess.Popen[bytes]
    outcome_file: Path

    def outcome(self) -> Outcome:
        if content := self.outcome_file.read_bytes().strip():
            return Outcome.model_validate_json(content)
        if self.process.returncode == -signal.SIGTERM:  # It had not got as far as catching the signal.
            return Outcome(verdict=Verdict.INTERRUPTED, message="stopped on request while starting")
        return Outcome(verdict=Verdict.CRASHED, message=f"a supervisor ended with {self.process.returncode}")


@dataclass(frozen=True)
class Machine:
    gpus: list[str]
    folder: Path
    """Where the spec's relative paths start."""
    scratch: Path
    is_quiet: bool = False
    """Whether the pods' logs go only into the run's output."""

    def run(
        self, stage: Stage, spec: Spec, plan: Plan, *, should_stop: Callable[[], bool] = lambda: False
    ) -> list[Outcome]:
        """Gives each pod's outcome. Once `should_stop` says so, the stage is stopped in good order."""
        (self.scratch / "models").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.scratch) as here, self._previews(stage, spec, plan):
            request = StageRequest(
                stage=stage,
                spec=spec,
                pods=self._pod_count(stage, spec, plan),
                scratch=Path(here),
                model_cache=self.scratch / "models",
                rendezvous=Address(host="127.0.0.1", port=free_port()) if stage is Stage.TRAIN else None,
                has_other_nodes=False,
            )
            (request.scratch / "task.json").write_text(request.model_dump_json(), encoding="utf-8")
            pods = [self._start(request, index) for index in range(request.pods)]
            # As a Job does, stop the others once one has failed.
            while running := [pod.process for pod in pods if pod.process.poll() is None]:
                if should_stop() or any(pod.process.returncode for pod in pods):
                    for process in running:
                        process.terminate()
                time.sleep(0.05)
            return [pod.outcome() for pod in pods]

    def _pod_count(self, stage: Stage, spec: Spec, plan: Plan) -> int:
        """Independent pods are no more than there are GPUs, or else cores, for them."""
        count = STAGES[stage].pods(spec, plan)
        if not STAGES[stage].has_independent_pods:
            return count
        return min(count, len(self.gpus) if gpus_per_pod(stage, spec) else pod_environment.cpu_count())

    def _previews(self, stage: Stage, spec: Spec, plan: Plan) -> AbstractContextManager[None]:
        """Renders samples beside the gang, on any GPUs that it leaves."""
        spare = replace(self, gpus=self.gpus[spec.compute.ranks :], is_quiet=True)
        if not (stage is Stage.TRAIN and plan.sample and spec.compute.gpus_per_node and spare.gpus):
            return nullcontext()
        storage = starting_at(spec.storage, self.folder)
        output = open_store(storage.output, storage, patient=False)
        return previewing(output, lambda over: spare.run(Stage.SAMPLE, spec, plan, should_stop=over))

    def _start(self, request: StageRequest, index: int) -> _Pod:
        share = gpus_per_pod(request.stage, request.spec)
        env = os.environ | {
            pod_environment.INDEX_VARIABLE: str(index),
            pod_environment.CPUS_VARIABLE: str(max(pod_environment.cpu_count() // request.pods, 1)),
            "CUDA_VISIBLE_DEVICES": ",".join(self.gpus[index * share : (index + 1) * share]),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "PYTHONSAFEPATH": "1",  # A script beside the job file must not shadow a module.
        }
        if search_path := env.get("PYTHONPATH"):  # The stage starts in another folder.
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))
        outcome = request.scratch / f"outcome-{index}.json"
        reserve(outcome)
        command = [
            sys.executable,
            "-m",
            "vft_trainer.supervisor",
            f"{request.scratch}/task.json",
            str(outcome),
        ]
        # A session of its own, so that Ctrl-C reaches the stage only as an orderly stop.
        shown = subprocess.DEVNULL if self.is_quiet else None
        process = subprocess.Popen(
            command, cwd=self.folder, env=env, stdout=shown, stderr=shown, start_new_session=True
        )
        return _Pod(process, outcome)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
