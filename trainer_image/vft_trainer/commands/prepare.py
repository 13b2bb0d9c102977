"""`vft prepare`: analyzes and captions here what the cache lacks, and writes the result as a table."""

import contextlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vft.common.errors import UserError
from vft.runs.dataset_report import DatasetReport
from vft.runs.run_record import Run
from vft.spec import Spec
from vft.store import absolute
from vft_trainer.commands import review
from vft_trainer.commands.check import on_usual_nodes
from vft_trainer.commands.measures import measurer
from vft_trainer.commands.prepared_folder import folder_beside, write_folder
from vft_trainer.commands.prepared_table import settings_for, settings_to_remove, write_table
from vft_trainer.data.example import Example
from vft_trainer.data.source import mask_root, media_root
from vft_trainer.families import family_of
from vft_trainer.methods import method_of
from vft_trainer.preparing.analyzing import analyze_files
from vft_trainer.runtime.workspace import Workspace, local_workspace
from vft_trainer.scanning.accounting import account_for
from vft_trainer.scanning.dataset_scan import scan_dataset
from vft_trainer.stages.preflight import check_run
from vft_trainer.stages.sealed import find_sealed
from vft_trainer.stages.split import split


@dataclass(frozen=True)
class PreparedTable:
    file: Path
    rows: int
    settings: dict[str, str]
    """What the set needs in order to train on the table, by the spec's names."""
    outdated: list[str]
    """The set's settings that must then be removed."""


@dataclass(frozen=True)
class PreparedTables:
    dataset: DatasetReport
    tables: list[PreparedTable]
    """One for each set."""
    footage: Path
    """The folder that `vft ui` and `open_footage` show the windows from."""


def run(spec: Spec, folder: Path, file: Path) -> PreparedTables:
    """The spec's relative paths start at `folder`. `file` is absolute."""
    written = []
    footage = folder_beside(file)
    with local_workspace(spec.storage) as workspace, contextlib.chdir(folder):
        current, examples, report = on_usual_nodes(spec, partial(_prepared, workspace=workspace))
        if any(example.target.media.is_blank for example in examples):
            raise UserError("vft prepare makes a table of footage, and this job's data lists prompts")
        sets = current.spec.data.all_sets
        tables = [file.with_stem(f"{file.stem}-{data.name}") if data.name else file for data in sets]
        for table in filter(Path.exists, tables):
            raise UserError(f"{table} exists, and may have your edits; name another file")
        roles = method_of(family_of(current.model), current.spec.train).roles()
        measures = measurer(current.spec, workspace.open_store)
        for index, (data, table) in enumerate(zip(sets, tables, strict=True)):
            root = absolute(media_root(data))
            is_below = "://" not in root and Path(root).is_relative_to(table.parent)
            prefix = "/".join(Path(root).relative_to(table.parent).parts) if is_below else ""
            own = [example for example in examples if example.set_index == index]
            write_table(table, own, data, roles, measures, prefix=prefix)
            settings = settings_for(str(table), data, needs_video_root=not is_below)
            if prefix and data.mask_folder:
                settings["maskFolder"] = str(mask_root(data))
            outdated = settings_to_remove(data, needs_video_root=not is_below)
            written.append(PreparedTable(table, len(own), settings, outdated))
        write_folder(footage, current, Path.cwd(), examples, report)
    return PreparedTables(report, written, footage)


def _prepared(spec: Spec, workspace: Workspace) -> tuple[Run, list[Example], DatasetReport]:
    """It leaves the output unclaimed, for the job that is given the table."""
    checked = check_run(spec, workspace)
    current = checked.run
    if sealed := None if checked.is_new else find_sealed(current, workspace):
        return current, sealed.examples, sealed.report
    while True:
        examples, report, lacking = scan_dataset(current, workspace)
        if lacking.files_to_analyze:
            analyze_files(current.spec, list(lacking.files_to_analyze.values()), workspace)
        elif lacking.examples_to_caption:
            review.caption_here(current.spec, current.captioner, lacking.examples_to_caption, workspace)
        else:
            break
    with contextlib.suppress(UserError):  # Footage that cannot be split as it is can still be reviewed.
        examples = split(current, examples, workspace.open_store(current.spec.storage.output), checked.fork)
    return current, examples, account_for(report, examples, [], current.spec.data.fps)
