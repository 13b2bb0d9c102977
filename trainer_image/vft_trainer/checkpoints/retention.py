"""The checkpoints and exports under a run's output: which exist, and which may go."""

import contextlib
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from vft.common.errors import ExplainedError
from vft.runs import paths, record_files
from vft.runs.history import StepMetrics
from vft.runs.manifests import CheckpointManifest
from vft.runs.own_files import BY_STEP
from vft.runs.ownership import Ownership
from vft.runs.ranking import best_steps, on_held_out_clips
from vft.runs.record_files import Damaged
from vft.runs.run_record import Run
from vft.spec.resolved import ResolvedSpec
from vft.store import Store
from vft_trainer.checkpoints.kept_exports import exports_to_keep

log = logging.getLogger(__name__)


def manifest_key(step: int) -> str:
    return f"{paths.checkpoint(step)}/{paths.MANIFEST}"


def committed_steps(output: Store) -> list[int]:
    return record_files.committed(output, paths.CHECKPOINTS)


def is_kept_for_good(run: Run, step: int) -> bool:
    """Whether `keepEvery` keeps a checkpoint now, or did so at any time since it was saved."""
    # A spec applied to the checkpoints up to the last step that was taken with it.
    last_steps = [*(later.from_step - 1 for later in run.history[1:]), math.inf]
    specs = [
        used.spec
        for used, last_step in zip(run.history, last_steps, strict=False)
        if last_step >= step and last_step > run.fork_step
    ]
    periods = (spec.checkpoints.keep_every for spec in (*specs, run.spec))
    return any(period and step % period == 0 for period in periods)


def kept_as_best(
    spec: ResolvedSpec, steps: Sequence[StepMetrics], *, saved: Collection[int], exported: Collection[int]
) -> tuple[set[int], set[int]]:
    """The steps whose checkpoints stay for their held-out loss, and the steps whose exports do."""
    count = max(spec.checkpoints.keep_best, 1 if spec.validation.early_stopping else 0)
    checkpoints = best_steps(steps, saved, count)
    return checkpoints, checkpoints | best_steps(on_held_out_clips(steps), exported, 1)


def prune(output: Store, run: Run, steps: Sequence[StepMetrics], *, newest: int) -> None:
    """Deletes the checkpoints and exports that the spec does not keep. `steps` are the run's metrics.

    It looks only below the caller's own newest commit, so a superseded writer cannot hurt its successor.
    """
    spec = run.spec
    try:
        files = _files(output, paths.CHECKPOINTS)
        manifests = {}
        for step in _committed(files):
            with contextlib.suppress(Damaged):
                if step <= newest:
                    manifests[step] = record_files.load(output, manifest_key(step), CheckpointManifest)
        exports = _files(output, paths.EXPORTS)
        saved = list(manifests)
        exported = [step for step in _committed(exports) if step <= newest]

        kept_checkpoints, kept_exports = kept_as_best(spec, steps, saved=saved, exported=exported)
        kept_checkpoints |= set(saved[-spec.checkpoints.keep_last :])
        kept_checkpoints |= {step for step in saved if is_kept_for_good(run, step)}
        kept_exports = exports_to_keep(output, run, steps, exported, best=kept_exports)
        wanted = {key for key, step in exports.items() if step in kept_exports}
        for step in kept_checkpoints:
            listed = (file.path for file in (manifests[step].metrics, *manifests[step].files))
            wanted |= {f"{paths.checkpoint(step)}/{path}" for path in (paths.MANIFEST, *listed)}

        ownership = Ownership(output, run)
        older = {key for key, step in (files | exports).items() if step < newest}
        unwanted = [key for key in older - wanted if ownership.owns(key)]
        # Manifests first, so that an interrupted prune leaves nothing committed with files missing.
        for key in sorted(unwanted, key=lambda key: not key.endswith(paths.MANIFEST)):
            output.delete(key)
        for folder in BY_STEP:
            output.discard_unfinished(folder, partial(_is_ours_below, ownership, folder, newest))
    except ExplainedError as error:
        log.warning("Pruning failed, and will be tried again after the next checkpoint: %s", error)


def _files(output: Store, folder: str) -> dict[str, int]:
    """The files in the folder that have a run's names, each with its step."""
    matches = (BY_STEP[folder].fullmatch(entry.key) for entry in output.list(folder))
    return {match[0]: int(match[1]) for match in matches if match}


def _committed(files: Mapping[str, int]) -> list[int]:
    return sorted(step for key, step in files.items() if key.endswith(paths.MANIFEST))


def _is_ours_below(ownership: Ownership, folder: str, newest: int, key: str) -> bool:
    match = BY_STEP[folder].fullmatch(key)
    return match is not None and int(match[1]) < newest and ownership.owns(key)
