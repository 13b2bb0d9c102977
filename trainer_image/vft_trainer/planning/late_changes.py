"""Changes to a run that has no step left in which to use them."""

import itertools
import shlex

from vft.runs import paths, ranking, record_files
from vft.runs.manifests import ExportManifest
from vft.runs.run_record import Run
from vft.spec.differences import changes
from vft.spec.resolved import ResolvedSpec, Train
from vft.store import OpenStore, Store

_OF_THE_IDENTITY = ("parent", "seed", "global_batch_size")
_OF_THE_LENGTH = ("steps", "epochs")
_OF_THE_GANG = ("micro_batch_size", "zero", "recompute", "compile")
"""They do not change the weights, and a gang needs them for its size if it must export again."""


def spec_used_at(run: Run, step: int) -> ResolvedSpec:
    """The run's spec, with the settings for training with which this step was taken."""
    kept = {
        name: getattr(run.spec.train, name) for name in (*_OF_THE_IDENTITY, *_OF_THE_LENGTH, *_OF_THE_GANG)
    }
    return run.spec.but(train=run.history_up_to(step)[-1].spec.train.but(**kept))


def settings_changed_since(run: Run, step: int) -> list[str]:
    return list(changes(spec_used_at(run, step), run.spec).values())


def how_to_use_changes(train: Train, output: Store, open_store: OpenStore) -> str:
    """Gives the options with which the same job would train on what has changed, in an unused output."""
    candidates = (f"{output.url()}-{number}" for number in itertools.count(2))
    free = next(place for place in candidates if next(open_store(place).list(), None) is None)
    result = record_files.find_intact(
        output, f"{ranking.result_export(output)}/{paths.MANIFEST}", ExportManifest
    )
    if result is None or result.step not in record_files.committed(output, paths.CHECKPOINTS):
        return f"For a new run that uses it, add {_options({'storage.output': free})}"
    step = result.step
    fork: dict[str, object] = {
        "train.from.run": output.url(),
        "train.from.step": step,
        "storage.output": free,
    }
    if train.epochs:
        fork["train.epochs"] = "null"
    if not train.steps or train.steps <= step:  # A run that stopped early has steps left.
        fork["train.steps"] = 2 * step
    if train.schedule.decay_steps and train.schedule.decay_steps <= step:
        fork["train.schedule.decaySteps"] = "null"
    return f"For a fork that goes on with it, add {_options(fork)}"


def _options(settings: dict[str, object]) -> str:
    return " ".join(f"--set {shlex.quote(f'{path}={value}')}" for path, value in settings.items())
