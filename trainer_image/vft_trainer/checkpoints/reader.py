"""Resumes from the newest checkpoint that is intact. The ranks share the reading."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open

from vft.common.errors import UserError
from vft.runs import history, paths, record_files
from vft.runs.history import StepMetrics
from vft.runs.manifests import CheckpointManifest
from vft.runs.ownership import Ownership
from vft.runs.record_files import Damaged
from vft.runs.run_record import Run
from vft.store import Missing, Store
from vft_trainer.checkpoints.retention import committed_steps, manifest_key
from vft_trainer.checkpoints.start_over import how_to_start_again, refuse_to_start_over
from vft_trainer.engine.engines import Engines
from vft_trainer.engine.gang import Gang

log = logging.getLogger(__name__)


def restore_latest(
    run: Run,
    output: Store,
    scratch: Path,
    engines: Engines,
    gang: Gang,
    *,
    on_fallback: Callable[[int], None],
) -> tuple[CheckpointManifest | None, list[StepMetrics]]:
    """Restores the engines, and gives the manifest and, on rank 0, the metrics so far.

    `on_fallback` is told the step that is left if the newest checkpoint is damaged.
    """
    steps = gang.gather(committed_steps(output) if gang.is_main else [])[0]
    problems: dict[int, str] = {}
    for step in reversed(steps):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            problem = None
            metrics = []
            try:
                manifest = record_files.load(output, manifest_key(step), CheckpointManifest)
                for number, file in list(enumerate(manifest.files))[gang.rank :: gang.size]:
                    file.fetch(output, paths.checkpoint(step), Path(folder, str(number)))
                if gang.is_main:
                    content = manifest.metrics.read(output, paths.checkpoint(step))
                    metrics = history.from_lines(content, output.url(paths.checkpoint(step)))
            except (Damaged, Missing) as error:
                problem = str(error)
            if problem := gang.first(problem):
                log.warning("Warning: skipping the damaged checkpoint of step %d: %s", step, problem)
                problems[step] = problem
                continue
            _load(Path(folder), manifest, engines, gang)
        if gang.is_main:
            log.info("Resuming after step %d", step)
            # These steps will be saved again, and must not count as kept.
            for key in filter(Ownership(output, run).owns, map(manifest_key, problems)):
                output.delete(key)
        if problems:
            on_fallback(step)
        return manifest, metrics
    if problems:
        on_fallback(0)
        raise UserError(
            f"no checkpoint of this run is intact ({problems[steps[-1]]});"
            f" restore one, or {how_to_start_again(output, run.spec.train)}"
        )
    refuse_to_start_over(output, run.spec.train, run.fork_step)
    return None, []


def _load(folder: Path, manifest: CheckpointManifest, engines: Engines, gang: Gang) -> None:
    files = [safe_open(path, framework="pt") for path in folder.iterdir()]
    mine = {key: file for file in files for key in file.keys()}  # noqa: SIM118 (not a mapping)
    owners = {key: rank for rank, keys in enumerate(gang.gather(list(mine))) for key in keys}

    def read(name: str, part: str) -> torch.Tensor:
        key = f"{name}:{part}"
        tensor = mine[key].get_tensor(key) if key in mine else torch.empty(engines.shapes[name])
        return gang.broadcast(tensor, owners[key])

    engines.restore(read, manifest.optimizer_states(engines.trained))
