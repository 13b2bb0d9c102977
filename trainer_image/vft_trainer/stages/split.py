"""Divides a run's examples, as the scan, the seal and `vft check` all must."""

from collections.abc import Sequence

from vft import paths, runfiles
from vft.errors import UserError
from vft.runfiles import Run
from vft.store import Store
from vft_trainer.checkpoints.fork import Fork
from vft_trainer.data.example import Example
from vft_trainer.data.holdout import hold_out
from vft_trainer.data.order import order_of
from vft_trainer.data.parent_split import ParentSplit


def split(run: Run, examples: Sequence[Example], output: Store, fork: Fork | None = None) -> list[Example]:
    """Marks what is held out and measured. Raises if that leaves too little to train on."""
    count = run.spec.validation.holdout_clips
    if not run.spec.train.parent:
        return hold_out(examples, count, run.spec.data.fps)
    parents = fork.split if fork else runfiles.load(output, paths.PARENT_SPLIT, ParentSplit)
    marked = parents.hold_out(examples, count, run.spec.data.fps)
    if (total := order_of(marked, run.spec.train, run.rules).total_steps) < run.fork_step:
        raise UserError(
            f"the fork starts after step {run.fork_step}, and the spec ends it at {total};"
            " train.steps and train.epochs count from the parent's start"
        )
    return marked


def idle_fork_warning(run: Run, marked: Sequence[Example]) -> str | None:
    if not run.fork_step or order_of(marked, run.spec.train, run.rules).total_steps > run.fork_step:
        return None
    return (
        f"the fork ends at step {run.fork_step}, where it starts, so no step uses its data or settings;"
        " train.steps and train.epochs count from the parent's start"
    )
