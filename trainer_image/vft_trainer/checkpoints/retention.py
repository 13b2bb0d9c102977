"""The checkpoints and exports under a run's output: which exist, and which may go."""

import contextlib
import logging
from collections.abc import Callable, Mapping

from vft import paths, runfiles
from vft.errors import ExplainedError
from vft.manifests import CheckpointManifest
from vft.own_files import BY_STEP
from vft.runfiles import Damaged, Run
from vft.spec import Checkpoints
from vft.store import Store
from vft_trainer.sampling.backlog import backlog

log = logging.getLogger(__name__)


def manifest_key(step: int) -> str:
    return f"{paths.checkpoint(step)}/{paths.MANIFEST}"


def committed_steps(output: Store) -> list[int]:
    return runfiles.committed(output, paths.CHECKPOINTS)


def best_steps(losses: Mapping[int, float | None], policy: Checkpoints) -> set[int]:
    measured = sorted((loss, step) for step, loss in losses.items() if loss is not None)
    return {step for _, step in measured[: policy.keep_best]}


def steps_to_keep(losses: Mapping[int, float | None], policy: Checkpoints) -> set[int]:
    """Applies the policy. `losses` has the held-out loss, if any, of every checkpoint."""
    milestones = {step for step in losses if policy.keep_every and step % policy.keep_every == 0}
    return set(sorted(losses)[-policy.keep_last :]) | milestones | best_steps(losses, policy)


def prune(output: Store, run: Run, *, newest: int) -> None:
    """Deletes the checkpoints and exports that the spec does not keep.

    It looks only below the caller's own newest commit, so a superseded writer cannot hurt its successor.
    """
    spec = run.spec
    policy = spec.checkpoints
    if spec.validation.early_stopping:
        policy = policy.but(keep_best=max(policy.keep_best, 1))
    try:
        files = _files(output, paths.CHECKPOINTS)
        manifests = {}
        for step in _committed(files):
            with contextlib.suppress(Damaged):
                if step <= newest:
                    manifests[step] = runfiles.load(output, manifest_key(step), CheckpointManifest)
        losses = {step: manifest.held_out_loss for step, manifest in manifests.items()}
        wanted = {
            f"{paths.checkpoint(step)}/{path}"
            for step in steps_to_keep(losses, policy)
            for path in [
                paths.MANIFEST,
                manifests[step].metrics.path,
                *(file.path for file in manifests[step].files),
            ]
        }
        exports = _files(output, paths.EXPORTS)
        exported = [step for step in _committed(exports) if step <= newest]
        kept = set(exported[-spec.exports.keep_last :]) | best_steps(losses, policy)
        kept |= set(backlog(output, run))
        wanted |= {key for key, step in exports.items() if step in kept}

        unwanted = {key for key, step in (files | exports).items() if step < newest} - wanted
        # Manifests first, so that an interrupted prune leaves nothing committed with files missing.
        for key in sorted(unwanted, key=lambda key: not key.endswith(paths.MANIFEST)):
            output.delete(key)
        for folder in BY_STEP:
            output.discard_unfinished(folder, _ours_below(folder, newest))
    except ExplainedError as error:
        log.warning("Pruning failed, and will be tried again after the next checkpoint: %s", error)


def _files(output: Store, folder: str) -> dict[str, int]:
    """Our own files in the folder, each with its step."""
    matches = (BY_STEP[folder].fullmatch(entry.key) for entry in output.list(folder))
    return {match[0]: int(match[1]) for match in matches if match}


def _committed(files: Mapping[str, int]) -> list[int]:
    return sorted(step for key, step in files.items() if key.endswith(paths.MANIFEST))


def _ours_below(folder: str, newest: int) -> Callable[[str], bool]:
    return lambda key: (match := BY_STEP[folder].fullmatch(key)) is not None and int(match[1]) < newest
