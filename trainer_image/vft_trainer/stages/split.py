"""Divides a run's examples, as the scan, the seal and `vft check` all must."""

from collections.abc import Sequence

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.runs import paths, record_files
from vft.runs.run_record import Run
from vft.store import Store
from vft_trainer.checkpoints.fork import Fork
from vft_trainer.data.example import Example
from vft_trainer.data.holdout import hold_out
from vft_trainer.data.order import order_of
from vft_trainer.data.parent_split import ParentSplit
from vft_trainer.planning.late_changes import settings_changed_since
from vft_trainer.training.schedule import refuse_to_go_on_at_rate_zero

_LENGTHS = "train.steps and train.epochs count from the parent's start"
_NOTHING_TO_MEASURE = (
    "each window of the fork has frames that its parent trained on; add footage that the parent has not seen"
)


def split(run: Run, examples: Sequence[Example], output: Store, fork: Fork | None = None) -> list[Example]:
    """Marks what is held out and measured. Raises if that leaves too little to train on."""
    count = run.spec.validation.holdout_clips
    if not run.spec.train.parent:
        return hold_out(examples, count, run.spec.data.fps)
    parents = fork.split if fork else record_files.load(output, paths.PARENT_SPLIT, ParentSplit)
    marked = parents.hold_out(examples, count, run.spec.data.fps)
    total = order_of(marked, run).total_steps
    if total < run.fork_step:
        raise UserError(
            f"the fork starts after step {run.fork_step}, and the spec ends it at {total}; {_LENGTHS}"
        )
    if fork and total == run.fork_step:
        changed = settings_changed_since(run, total)
        if not fork.has_the_parents_examples(examples):
            changed.append("its examples are not the parent's")
        if changed:
            raise UserError(
                f"the fork ends at step {total}, where it starts, so no step would use its changes"
                f" ({some_of(changed)}); {_LENGTHS}"
            )
    refuse_to_go_on_at_rate_zero(run, done=run.fork_step, total=total)
    if count and run.spec.validation.early_stopping and not _measures_held_out(marked):
        raise UserError(f"validation.earlyStopping needs held-out clips, but {_NOTHING_TO_MEASURE}")
    return marked


def fork_warning(run: Run, marked: Sequence[Example]) -> str | None:
    if not run.fork_step:
        return None
    if order_of(marked, run).total_steps == run.fork_step:
        return f"the fork ends at step {run.fork_step}, where it starts, so no step uses its data; {_LENGTHS}"
    if run.spec.validation.holdout_clips and not _measures_held_out(marked):
        return f"the loss is measured on training clips, because {_NOTHING_TO_MEASURE}"
    return None


def _measures_held_out(marked: Sequence[Example]) -> bool:
    return any(example.held_out and example.measured for example in marked)
