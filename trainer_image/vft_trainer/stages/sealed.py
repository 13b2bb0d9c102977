"""What a run that is sealed trains on, which the scan and `vft check` both go by."""

from dataclasses import dataclass

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.runs import history, migration, paths, record_files
from vft.runs.cache_scheme import LOSS_MASK
from vft.runs.dataset_report import DatasetReport
from vft.runs.run_record import Run
from vft.store import Store
from vft_trainer.checkpoints.retention import committed_steps
from vft_trainer.data.example import Example
from vft_trainer.data.order import order_of
from vft_trainer.outputs.example_list import load_examples
from vft_trainer.outputs.exports import step_ended_at
from vft_trainer.planning.late_changes import how_to_use_changes, settings_changed_since, spec_used_at
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.accounting import account_for
from vft_trainer.scanning.changes import PresentData
from vft_trainer.training.early_stopping import stops_early
from vft_trainer.training.schedule import refuse_to_go_on_at_rate_zero


@dataclass(frozen=True)
class Sealed:
    run: Run
    """If no step is left, it keeps the settings of the last one."""
    examples: list[Example]
    report: DatasetReport
    last_step: int
    """Where the run ends, or has stopped early."""
    warning: str | None
    """A warning that the data is no longer what it was, or that the run will not go on as it began."""
    unused_changes: str | None
    """The changes to the spec and the data that have come after the last step."""


def find_sealed(run: Run, workspace: Workspace) -> Sealed | None:
    output = workspace.open_store(run.spec.storage.output)
    if not output.present([paths.EXAMPLE_LIST]):
        return None
    present = PresentData(run, workspace)
    examples = load_examples(output, paths.EXAMPLE_LIST, run)
    report = record_files.find_intact(output, paths.DATASET_REPORT, DatasetReport) or DatasetReport(
        layout="unknown"
    )
    report = account_for(report, examples, [], run.spec.data.fps)
    if run.draws_an_epoch is None:
        buckets = (example.bucket for example in examples if not example.held_out)
        run = run.but(draws_an_epoch=migration.draws_an_epoch(buckets, run.spec.train.global_batch_size))
    has_masks = any(LOSS_MASK in example.conditions for example in examples)
    run = run.but(corrections=migration.corrections_that_apply(run.corrections, has_masks=has_masks))
    order = order_of(examples, run)
    reached = max([step_ended_at(output), *committed_steps(output)])
    if reached > order.total_steps:
        raise UserError(
            f"the run has already reached step {reached}, and the spec now ends it at {order.total_steps}"
        )
    new_data = present.changes(examples, report)
    warnings = [present.failure]
    last_step = order.total_steps
    if reached < last_step and _has_stopped_early(run, output, reached):
        last_step = reached
        warnings.append(f"{history.STOPPED_EARLY}; to go on, raise validation.earlyStopping.patience")
    unused = None
    if reached < last_step:
        refuse_to_go_on_at_rate_zero(run, done=reached, total=last_step)
        if new_data:
            warnings.append(f"{new_data}; it keeps its examples, and a fork (train.from) would use the new")
        if run.corrections:
            warnings.append(
                f"an upgrade corrects this run after step {reached}: {'; '.join(run.corrections)}"
            )
    elif changed := [*settings_changed_since(run, reached), *filter(None, [new_data])]:
        advice = how_to_use_changes(run.spec.train, output, workspace.open_store)
        unused = (
            f"{some_of(changed)}, but no step used that: the run had already ended at step {reached}, and its"
            f" weights are unchanged. {advice}"
        )
        run = run.but(spec=spec_used_at(run, reached))
    return Sealed(run, examples, report, last_step, ". Also, ".join(filter(None, warnings)) or None, unused)


def _has_stopped_early(run: Run, output: Store, step: int) -> bool:
    steps = history.load_metrics(output) if run.spec.validation.early_stopping else []
    return bool(steps) and steps[-1].step == step and stops_early(run, steps)
