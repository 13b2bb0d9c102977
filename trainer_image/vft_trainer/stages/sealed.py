"""What a run that is sealed trains on, which the scan and `vft check` both go by."""

from dataclasses import dataclass
from pathlib import Path

from vft import history, paths, runfiles
from vft.dataset_report import DatasetReport
from vft.errors import UserError
from vft.formatting import some_of
from vft.manifests import ExportManifest
from vft.runfiles import Result, Run
from vft.spec.differences import changes
from vft.store import OpenStore, Store
from vft_trainer.checkpoints.retention import committed_steps
from vft_trainer.data.example import Example
from vft_trainer.data.order import order_of
from vft_trainer.outputs.example_list import load_examples
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.scanning.accounting import account_for
from vft_trainer.scanning.changes import PresentData
from vft_trainer.training.early_stopping import stops_early


@dataclass(frozen=True)
class Sealed:
    run: Run
    """If no step is left, it keeps the settings of the last one."""
    examples: list[Example]
    report: DatasetReport
    last_step: int
    """Where the run ends, or has stopped early."""
    warning: str | None
    """That the data is no longer what it was, or that a new setting comes too late."""


def find_sealed(run: Run, open_store: OpenStore, scratch: Path, progress: ProgressReporter) -> Sealed | None:
    output = open_store(run.spec.storage.output)
    if not output.present([paths.EXAMPLE_LIST]):
        return None
    present = PresentData(run, open_store, scratch, progress)
    examples = load_examples(output, paths.EXAMPLE_LIST, run)
    report = runfiles.find_intact(output, paths.DATASET_REPORT, DatasetReport) or DatasetReport(
        layout="unknown"
    )
    report = account_for(report, examples, [], run.spec.data.fps)
    order = order_of(examples, run.spec.train, run.rules)
    run = run.but(draws_an_epoch=order.draws_an_epoch)
    reached = _step_reached(output)
    if reached > order.total_steps:
        raise UserError(
            f"the run has already reached step {reached}, and the spec now ends it at {order.total_steps}"
        )
    warnings = [present.warning(examples, report.problems)]
    last_step = order.total_steps
    if reached < last_step and _has_stopped_early(run, output, reached):
        last_step = reached
        warnings.append(f"{history.STOPPED_EARLY}; to go on, raise validation.earlyStopping.patience")
    if reached == last_step:
        run, unused = _with_last_steps_settings(run, reached)
        warnings.append(unused)
    return Sealed(run, examples, report, last_step, ". Also, ".join(filter(None, warnings)) or None)


def _step_reached(output: Store) -> int:
    result = runfiles.find_intact(output, paths.RESULT, Result)
    final = runfiles.find_intact(output, f"{paths.FINAL_EXPORT}/{paths.MANIFEST}", ExportManifest)
    return max([0, *(each.step for each in (result, final) if each), *committed_steps(output)])


def _has_stopped_early(run: Run, output: Store, step: int) -> bool:
    steps = history.load_metrics(output) if run.spec.validation.early_stopping else []
    return bool(steps) and steps[-1].step == step and stops_early(run, steps)


def _with_last_steps_settings(run: Run, step: int) -> tuple[Run, str | None]:
    """Also gives a warning that names the settings that no step has used."""
    asked = run.spec.train
    used = run.history_up_to(step)[-1].spec.train
    # The run's identity, its length, and what a gang needs for its size if it must export again.
    kept = ("parent", "seed", "global_batch_size", "steps", "epochs", "micro_batch_size", "zero")
    spec = run.spec.but(train=used.but(**{name: getattr(asked, name) for name in kept}))
    if not (unused := list(changes(spec, run.spec).values())):
        return run, None
    return run.but(spec=spec), (
        f"{some_of(unused)}, but no step used that: the run had already ended at step {step}."
        " Choose another storage.output for a new run, or raise train.steps to go on with this one"
    )
