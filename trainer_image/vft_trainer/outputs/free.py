"""Keeps a new run from overwriting, or adopting, files that are not its own."""

from vft.common.errors import UserError
from vft.common.formatting import some_of
from vft.runs import paths, record_files
from vft.runs.dataset_report import DatasetReport
from vft.runs.own_files import OWN_FILES
from vft.runs.record_files import Damaged
from vft.store import Store

_FILES = (paths.RESULT, paths.METRICS, paths.REPORT, paths.LEASE)
_FOLDERS = (
    *(paths.EXPORTS, paths.CHECKPOINTS, paths.SAMPLES, paths.DATASET, paths.ATTEMPTS),
    *(paths.TENSORBOARD, paths.WANDB, paths.COMPILER_CACHE, paths.ADAPTERS),
)


def refuse_unless_free(output: Store) -> None:
    """Raises if an output without a `run.json` has any name that a run would write.

    It lists only a run's own folders, since the rest may be a whole dataset.
    """
    in_folders = (entry.key for folder in _FOLDERS for entry in output.list(folder))
    taken = [*filter(OWN_FILES.fullmatch, in_folders), *sorted(output.present(_FILES))]
    if paths.DATASET_REPORT in taken and _has_our_report(output):
        taken.remove(paths.DATASET_REPORT)
    if taken:
        raise UserError(
            f"{output.url()} has no {paths.RUN}, but has files that a new run would overwrite"
            f" ({some_of(taken)}); choose another storage.output, or move them away"
        )


def _has_our_report(output: Store) -> bool:
    """A scan that refuses its data leaves the report of why, and does not claim the output."""
    try:
        return (
            "format_version"
            in record_files.load(output, paths.DATASET_REPORT, DatasetReport).model_fields_set
        )
    except Damaged:
        return False
