"""Resumes from the newest checkpoint that is whole. The ranks share the reading."""

import logging
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open

from vft import history, paths, runfiles
from vft.errors import UserError
from vft.history import StepMetrics
from vft.runfiles import CheckpointManifest, Damaged
from vft.store import Missing
from vft_trainer.checkpoints.progress import how_to_start_anew, refuse_to_start_over
from vft_trainer.checkpoints.shelf import committed_steps, manifest_key
from vft_trainer.pod import Pod
from vft_trainer.training.engine import Engine
from vft_trainer.training.gang import Gang

log = logging.getLogger(__name__)


def restore_latest(
    pod: Pod, engine: Engine, gang: Gang, *, total: int
) -> tuple[CheckpointManifest | None, list[StepMetrics]]:
    """With the metrics so far, which only rank 0 reads."""
    steps = gang.gather(committed_steps(pod.output) if gang.leads else [])[0]
    problems: dict[int, str] = {}
    for step in reversed(steps):
        with tempfile.TemporaryDirectory(dir=pod.scratch) as folder:
            problem, metrics = None, []
            try:
                manifest = runfiles.load(pod.output, manifest_key(step), CheckpointManifest)
                for number, file in list(enumerate(manifest.files))[gang.rank :: gang.size]:
                    file.fetch(pod.output, paths.checkpoint(step), Path(folder, str(number)))
                if gang.leads:
                    content = manifest.metrics.read(pod.output, paths.checkpoint(step))
                    metrics = history.from_lines(content, pod.output.url(paths.checkpoint(step)))
            except (Damaged, Missing) as error:
                problem = str(error)
            if problem := gang.first(problem):
                log.warning("PASSING OVER the checkpoint of step %d: %s", step, problem)
                problems[step] = problem
                continue
            _load(Path(folder), manifest, engine, gang)
        if gang.leads:
            log.info("Resuming after step %d", step)
            for damaged in problems:  # These steps will be saved again, and must not count as kept.
                pod.output.delete(manifest_key(damaged))
        if problems:
            pod.report(step, total, unit="steps", saved=step)
        return manifest, metrics
    if problems:
        pod.report(0, total, unit="steps", saved=0)
        raise UserError(
            f"no checkpoint of this run is whole ({problems[steps[-1]]});"
            f" restore one, or {how_to_start_anew(pod.output, pod.run)}"
        )
    refuse_to_start_over(pod.output, pod.run)
    return None, []


def _load(folder: Path, manifest: CheckpointManifest, engine: Engine, gang: Gang) -> None:
    files = [safe_open(path, framework="pt") for path in folder.iterdir()]
    mine = {key: file for file in files for key in file.keys()}  # noqa: SIM118 (not a mapping)
    holders = {key: rank for rank, keys in enumerate(gang.gather(list(mine))) for key in keys}

    def read(name: str, part: str) -> torch.Tensor:
        key = f"{name}:{part}"
        tensor = mine[key].get_tensor(key) if key in mine else torch.empty(engine.shapes[name])
        return gang.broadcast(tensor, holders[key])

    engine.restore(read, updates=manifest.updates, loss_scaler=manifest.loss_scaler)
