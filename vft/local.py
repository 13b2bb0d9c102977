"""`vft run`: the operator's stages, as processes on this machine."""

import importlib.util
import logging
import math
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from vft import stages
from vft.errors import ExplainedError, Interrupted, UserError
from vft.machine import Machine
from vft.spec import Spec
from vft.spec.resolved import with_gpus
from vft.stages import Plan, Stage, Verdict
from vft.wording import counted

log = logging.getLogger(__name__)


def require_trainer() -> None:
    if importlib.util.find_spec("deepspeed") is None:
        raise UserError(
            "this command opens models here, so it needs the package installed with its [trainer] extra"
        )


def run_locally(spec: Spec, *, folder: Path) -> None:
    """Returns once the run is complete. Relative paths in the spec start at `folder`."""
    if spec.suspend:
        raise UserError("spec.suspend is true, so nothing was run")
    require_trainer()
    gpus = [] if spec.compute.gpus_per_node == 0 else visible_gpus()
    spec = _fit(spec, len(gpus))
    stage: Stage | None = Stage.SCAN
    plan, rescans, saved = Plan(), 0, 0
    deadline = time.monotonic() + (spec.deadline_seconds or math.inf)
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch:
        machine = Machine(gpus, folder, Path(scratch))
        while stage:
            outcome = machine.run(stage, spec, plan, deadline=deadline)
            plan = outcome.plan or plan
            if stage is Stage.TRAIN and outcome.progress and outcome.progress.saved > saved:
                rescans, saved = 0, outcome.progress.saved
            if outcome.verdict is Verdict.COMPLETE:
                stage = stages.stage_after(stage, plan)
            elif stage is Stage.SAMPLE and outcome.verdict is not Verdict.INTERRUPTED:
                log.warning("Warning: the samples were not rendered: %s", outcome.message)
                stage = Stage.FINISH
            elif outcome.verdict is Verdict.STALE and rescans < stages.MAX_FAILURES:
                log.warning("Scanning again: %s", outcome.message)
                stage, rescans = Stage.SCAN, rescans + 1
            elif outcome.verdict is Verdict.INTERRUPTED:
                late = "spec.deadlineSeconds has passed: " if time.monotonic() > deadline else ""
                raise Interrupted(f"{late}{outcome.message}; run the same command to continue")
            else:
                raise ExplainedError(outcome.message)


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them."""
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
            f"the job needs {counted(nodes * per_node, 'GPU')} and this machine shows {gpus};"
            " set compute.gpusPerNode: 0 to train on the CPU"
        )
    return with_gpus(spec, per_node)
