"""`vft run`: the operator's stages, as processes on this machine."""

import importlib.util
import logging
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from vft.common import cuda_driver
from vft.common.errors import ExplainedError, Interrupted, UserError
from vft.common.formatting import counted, duration
from vft.launch.locate import starting_at
from vft.launch.machine import Machine
from vft.launch.output_lock import locked
from vft.launch.stop_request import StopRequest
from vft.protocol.restart_policy import Fail, Failures, Restart, Skip, after_failure
from vft.protocol.stage_table import stage_after
from vft.protocol.stages import Plan, Stage, Verdict, first_cause, paused_message
from vft.spec import Spec
from vft.spec.resolved import with_gpus
from vft.store import open_store

log = logging.getLogger(__name__)


def require_trainer() -> None:
    if importlib.util.find_spec("deepspeed") is None:
        raise UserError(
            "this command opens models here, so it needs the package installed with its [trainer] extra"
        )


def run_locally(spec: Spec, *, folder: Path) -> None:
    """Runs the job until it is complete. Relative paths in the spec start at `folder`."""
    if spec.suspend:
        raise UserError("spec.suspend is true, so nothing was run")
    require_trainer()
    gpus = [] if spec.compute.gpus_per_node == 0 else visible_gpus()
    spec = with_local_gpus(spec, len(gpus))
    storage = starting_at(spec.storage, folder)
    with (
        tempfile.TemporaryDirectory(prefix="vft-") as scratch,
        StopRequest(spec.deadline_seconds) as stop,
        locked(open_store(storage.output, storage, patient=False), stop, endpoint=storage.endpoint),
    ):
        plan = run_stages(Machine(gpus, folder, Path(scratch)), spec, stop)
    if plan.paused_at:
        raise Interrupted(paused_message(plan.paused_at))


def run_stages(machine: Machine, spec: Spec, stop: StopRequest) -> Plan:
    """Follows the operator's table and its restart policy, except that an interruption ends the command.

    It gives the last plan, which says whether the run has paused.
    """
    stage: Stage | None = Stage.SCAN
    plan = Plan()
    failures = Failures()
    saved_step = 0
    while stage:
        if stop.is_set():
            raise stop.error("stopped on request")
        outcomes = machine.run(stage, spec, plan, should_stop=stop.is_set)
        outcome = first_cause(outcomes)
        progress = [outcome.progress for outcome in outcomes if outcome.progress]
        if stage is Stage.TRAIN and progress:
            saved_before, saved_step = saved_step, max(pod.saved for pod in progress)
            failures = Failures() if saved_step > saved_before else failures
        if outcome.verdict is Verdict.COMPLETE:
            plan = outcome.plan or plan
            stage = stage_after(stage, plan)
            failures = Failures(rescans=failures.rescans)
            continue
        if outcome.verdict is Verdict.INTERRUPTED or stop.is_set():
            raise stop.error(outcome.message)
        if any(outcome.is_superseded for outcome in outcomes):  # A restart would take the lease back.
            raise UserError(next(outcome.message for outcome in outcomes if outcome.is_superseded))
        match after_failure(stage, plan, outcome, failures, progress):
            case Restart(stage, failures, pause):
                seconds = pause.total_seconds() if pause else 0
                log.warning(
                    "Restarting at the %s stage in %s, because %s", stage, duration(seconds), outcome.message
                )
                stop.wait(seconds)
            case Skip(stage, warning):
                log.warning("Warning: %s", warning)
                failures = Failures()
            case Fail(message):
                raise ExplainedError(message)
    if plan.unused_changes:
        raise UserError(plan.unused_changes)
    return plan


def visible_gpus() -> list[str]:
    """This machine's GPUs, as CUDA_VISIBLE_DEVICES would name them."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return [gpu for gpu in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if gpu not in {"", "-1"}]
    if not shutil.which("nvidia-smi"):
        return [str(index) for index in range(cuda_driver.gpu_count())]
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return answer.stdout.split() if answer.returncode == 0 else []


def with_local_gpus(spec: Spec, gpus: int) -> Spec:
    nodes = spec.compute.nodes
    per_node = spec.compute.gpus_per_node
    if per_node is None:
        per_node = max(gpus // nodes, 1)
    if nodes * per_node > gpus:
        raise UserError(
            f"the job needs {counted(nodes * per_node, 'GPU')} and this machine shows {gpus};"
            " set compute.gpusPerNode: 0 to train on the CPU"
        )
    return with_gpus(spec, per_node)
