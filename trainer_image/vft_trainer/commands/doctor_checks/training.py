"""Two short runs of a toy model through `vft run`: one left alone, and one that is killed and resumed."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import safetensors.torch
import torch

from vft.common.errors import ExplainedError
from vft.common.formatting import counted
from vft.protocol import names
from vft.runs import history, paths, record_files
from vft.store import Store, open_store
from vft_trainer.commands.doctor_checks.check import Check, failed, passed, skipped
from vft_trainer.commands.doctor_checks.probe import last_error
from vft_trainer.commands.toy import model as toy
from vft_trainer.commands.toy.clips import moving_shapes, write_dataset

TRAINING = "training"
RESUME = "resume"

_STEPS = 40
_MOST_SECONDS = 600
_LEAST_LEARNED = 0.1
"""The share by which the loss must fall."""
_MOST_DRIFT = {"cpu": 0, "cuda": 0.02}
"""Between the two runs' weights, as a share of their length. A GPU's kernels may add in any order."""


def checks(folder: Path, gpus: int) -> Iterator[Check]:
    write_dataset(folder / "clips", moving_shapes())
    toy.toy_pipeline().save_pretrained(folder / "model")
    straight, resumed = (_Run(folder, name, gpus) for name in ("straight", "resumed"))
    yield (learned := _or_failed(TRAINING, lambda: _learns(straight)))
    if learned.result == "passed":
        yield _or_failed(RESUME, lambda: _resumes(resumed, straight))
    else:
        yield skipped(RESUME, "it needs a run that learns")


class _Run:
    def __init__(self, folder: Path, name: str, gpus: int) -> None:
        self.gpus = gpus
        self.output: Store = open_store(str(folder / name))
        self._job = folder / f"{name}.yaml"
        self._log = folder / f"{name}.log"
        train = {
            "lora": {"rank": 8, "targets": toy.ALL_LINEAR_LAYERS},
            "steps": _STEPS,
            "microBatchSize": 2,
            "learningRate": 5e-3,
            "optimizer": {"epsilon": 1e-4},  # The usual one would amplify rounding.
            "precision": "fp32",
            "zero": {"stage": 2},
            "compile": "never",
        }
        spec = {
            "model": {"source": "./model"},
            "data": {"source": "./clips", "vaePrecision": "fp32", "textPrecision": "fp32"},
            "train": train,
            "compute": {"gpusPerNode": gpus},
            "storage": {"output": f"./{name}"},
            "checkpoints": {"everySteps": _STEPS // 4},
        }
        job = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name}, "spec": spec}
        self._job.write_text(json.dumps(job))

    def saved_steps(self) -> list[int]:
        return record_files.committed(self.output, paths.CHECKPOINTS)

    def run(self, *, killed_when: Callable[[], object] = lambda: False) -> None:
        command = [sys.executable, "-P", "-m", "vft", "run", str(self._job)]
        deadline = time.monotonic() + _MOST_SECONDS
        with self._log.open("wb") as log:  # A killed run leaves its scratch folder, so that goes here too.
            env = os.environ | {"TMPDIR": str(self._job.parent)}
            process = psutil.Popen(command, env=env, stdout=log, stderr=log)
        try:
            while process.poll() is None and not killed_when():
                if time.monotonic() > deadline:
                    raise ExplainedError(f"it did not end within {_MOST_SECONDS} s ({last_error(self._log)})")
                time.sleep(0.02)
            if process.returncode:
                raise ExplainedError(last_error(self._log).removeprefix("error: "))
        finally:
            _kill_with_its_children(process)

    def weights(self) -> torch.Tensor:
        tensors = safetensors.torch.load(self.output.read(f"{paths.FINAL_EXPORT}/{paths.LORA_WEIGHTS}"))
        return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def _learns(run: _Run) -> Check:
    run.run()
    steps = history.load_metrics(run.output)
    first, *_, last = (step.held_out.loss for step in steps if step.held_out)
    ranks = counted(run.gpus, "GPU") if run.gpus else "the CPU"
    change = f"in {_STEPS} steps on {ranks} the loss went from {first:.3f} to {last:.3f}"
    if last > (1 - _LEAST_LEARNED) * first:
        return failed(
            TRAINING, f"{change}; check the versions of torch and DeepSpeed against constraints.txt"
        )
    rate = max(step.samples_per_second or 0 for step in steps)
    return passed(TRAINING, f"{change}, at {rate:,.0f} toy clips a second")


def _resumes(run: _Run, straight: _Run) -> Check:
    run.run(killed_when=run.saved_steps)
    if run.output.present([paths.RESULT]):
        return skipped(RESUME, "the run ended before it could be killed")
    since = time.monotonic()
    run.run()
    seconds = time.monotonic() - since
    step = history.load_attempts(run.output)[-1].first_step
    drift = float(torch.dist(run.weights(), straight.weights()) / straight.weights().norm())
    ending = f"weights {drift:.2g} of their length from" if drift else "the very weights of"
    summary = f"killed after step {step}, it resumed and ended in {seconds:.0f} s with {ending} the other run"
    if not step or not drift <= _MOST_DRIFT["cuda" if run.gpus else "cpu"]:
        return failed(RESUME, f"{summary}; check the versions of torch and DeepSpeed against constraints.txt")
    return passed(RESUME, summary)


def _or_failed(name: str, check: Callable[[], Check]) -> Check:
    try:
        return check()
    except ExplainedError as error:
        return failed(name, f"the run failed: {error}")


def _kill_with_its_children(process: psutil.Popen) -> None:
    """Kills a run from the ranks up, so that none is asked to stop in good order."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*reversed(process.children(recursive=True)), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()
