"""`vft prepare`: analyzes and captions here what the cache lacks, and writes the result as a table."""

import contextlib
import tempfile
from functools import partial
from pathlib import Path

from vft.common.errors import UserError
from vft.common.formatting import counted, printable
from vft.protocol.job_file import load_manifest
from vft.runs.dataset_report import DatasetReport
from vft.runs.run_record import Run
from vft.spec import Spec
from vft.spec.resolved_data import DataSet
from vft.store import OpenStore, absolute, open_store
from vft_trainer.commands import review
from vft_trainer.commands.check import on_usual_nodes
from vft_trainer.commands.prepared_table import write_table
from vft_trainer.data.example import Example
from vft_trainer.data.source import mask_root, media_root
from vft_trainer.decoding.analysis import MEASURES
from vft_trainer.families import family_of
from vft_trainer.preparing.analyzing import analyze_files
from vft_trainer.runtime.progress import ProgressDisplay, ProgressReporter
from vft_trainer.scanning.columns import normalised_name
from vft_trainer.scanning.dataset_scan import scan_dataset
from vft_trainer.scanning.preparation import Preparation
from vft_trainer.stages.preflight import check_run
from vft_trainer.stages.sealed import find_sealed


def run(job: Path, overrides: list[str], file: Path, endpoint: str | None) -> None:
    spec = load_manifest(job, overrides).spec
    spec = spec.but(storage=spec.storage.but(endpoint=endpoint or spec.storage.endpoint))
    stores = partial(open_store, storage=spec.storage)
    file = file.absolute()
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch, contextlib.chdir(job.parent):
        current, examples, report = on_usual_nodes(spec, lambda each: _prepared(each, stores, Path(scratch)))
        print(
            f"{counted(report.used, 'window')}; {report.left_out:,} left out and {report.rejected:,} rejected"
        )
        sets = current.spec.data.all_sets
        tables = [file.with_stem(f"{file.stem}-{data.name}") if data.name else file for data in sets]
        for table in filter(Path.exists, tables):
            raise UserError(f"{table} exists, and may have your edits; name another file")
        for index, (data, table) in enumerate(zip(sets, tables, strict=True)):
            root = absolute(media_root(data))
            is_below = "://" not in root and Path(root).is_relative_to(table.parent)
            prefix = "/".join(Path(root).relative_to(table.parent).parts) if is_below else ""
            own = [each for each in examples if each.set_index == index]
            write_table(
                table,
                own,
                data,
                family_of(current.model).roles,
                review.measurer(current, stores),
                prefix=prefix,
            )
            video_root = "" if is_below else f" and videoRoot: {root}"
            masks = f" and maskFolder: {mask_root(data)}" if prefix and data.mask_folder else ""
            outdated = _settings_to_remove(data, needs_video_root=not is_below)
            print(
                printable(
                    f"Wrote {counted(len(own), 'row')}."
                    f" To train on them, set source: {table}{video_root}{masks}"
                    + (f", and remove {', '.join(outdated)}" if outdated else "")
                )
            )


def _settings_to_remove(data: DataSet, *, needs_video_root: bool) -> list[str]:
    """Those that say how to read the set's old index, and would misread the table."""
    is_outdated = {
        "layout": data.layout not in {"auto", "table"},
        "videoRoot": data.video_root and not needs_video_root,
        "stripPrefix": data.strip_prefix,
        "quoting": data.quoting == "none",
        "videoColumn": data.video_column,
        "captionColumn": data.caption_column,
        "ignoreColumns": data.ignore_columns,
    }
    filtered = dict.fromkeys(normalised_name(limits.column) for limits in data.filters or ())
    return [
        *(name for name, is_so in is_outdated.items() if is_so),
        *(f"the filter on {column}" for column in filtered if column not in MEASURES),
    ]


def _prepared(spec: Spec, stores: OpenStore, scratch: Path) -> tuple[Run, list[Example], DatasetReport]:
    """It leaves the output unclaimed, for the job that is given the table."""
    progress = ProgressReporter(display=ProgressDisplay())
    checked = check_run(spec, stores, scratch, progress)
    current = checked.run
    if sealed := None if checked.is_new else find_sealed(current, stores, scratch, progress):
        return current, sealed.examples, sealed.report
    while True:
        lacking = Preparation(current, stores(current.spec.storage.cache))
        examples, report = scan_dataset(current, stores, scratch, progress, lacking)
        if lacking.files_to_analyze:
            analyze_files(current, list(lacking.files_to_analyze.values()), stores, progress)
        elif lacking.examples_to_caption:
            review.caption_here(current, lacking.examples_to_caption, stores, scratch, progress)
        else:
            return current, examples, report
