"""What a run that is sealed trains on, which the scan and `vft check` both go by."""

from dataclasses import dataclass
from pathlib import Path

from vft import paths, runfiles
from vft.runfiles import DatasetReport, Run
from vft.store import OpenStore
from vft_trainer.data.example import Example
from vft_trainer.outputs.example_list import load_examples
from vft_trainer.runtime.progress import ProgressReporter
from vft_trainer.scanning.accounting import account_for
from vft_trainer.scanning.changes import PresentData


@dataclass(frozen=True)
class Sealed:
    examples: list[Example]
    report: DatasetReport
    change: str | None
    """A warning, if the data is no longer what it was."""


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
    return Sealed(examples, report, present.warning(examples, report.problems))
