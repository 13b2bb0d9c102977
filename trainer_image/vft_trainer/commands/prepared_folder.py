"""The folder beside a table of `vft prepare`, from which `vft ui` shows the footage before any training."""

from collections.abc import Sequence
from pathlib import Path

from vft.common.errors import UserError
from vft.runs import paths, record_files
from vft.runs.dataset_report import DatasetReport
from vft.runs.footage_files import PREPARED_RUN, PREPARED_SUFFIX
from vft.runs.footage_scan import PreparedRun
from vft.runs.run_record import Run
from vft.store import open_store
from vft_trainer.data.example import Example
from vft_trainer.outputs.example_list import as_parquet


def folder_beside(table: Path) -> Path:
    """Raises if something that is not ours has the folder's name."""
    folder = table.with_suffix(PREPARED_SUFFIX)
    store = open_store(str(folder))
    is_ours = record_files.find(store, PREPARED_RUN, PreparedRun) and not store.present([paths.RUN])
    if not is_ours and (folder.is_file() or any(store.list())):
        raise UserError(
            f"{folder} exists, and vft prepare did not write it; name another file than {table.name}"
        )
    return folder


def write_folder(
    folder: Path, run: Run, job_folder: Path, examples: Sequence[Example], report: DatasetReport
) -> None:
    """Replaces the scan that the folder has, and leaves its edits and its saved tables."""
    store = open_store(str(folder))
    store.write(PREPARED_RUN, record_files.to_json(PreparedRun(job_folder=str(job_folder), run=run)))
    store.write(paths.DATASET_REPORT, record_files.to_json(report))
    with as_parquet(examples) as file:
        store.upload(paths.EXAMPLE_LIST, file)
