"""Fixes the list of examples for good, now that the encoders have shown which clips are usable."""

import logging

from vft.common.errors import Stale, UserError
from vft.common.formatting import counted
from vft.runs import paths, record_files
from vft.runs.dataset_report import DatasetReport
from vft.runs.results import EncodeStats
from vft.runs.run_record import Run
from vft_trainer.cache.inventory import CacheStatus, Inventory
from vft_trainer.cache.references import write_references
from vft_trainer.data.order import draws_an_epoch
from vft_trainer.outputs.example_list import as_parquet
from vft_trainer.scanning.accounting import account_for, publish_report
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.split import split

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    sealed = pod.output.present([paths.EXAMPLE_LIST])
    examples = pod.examples(paths.EXAMPLE_LIST if sealed else paths.CANDIDATES)
    inventory = Inventory(pod.run, pod.cache)
    status = inventory.list_missing_entries(examples)
    if status.missing:
        raise Stale(f"the cache still lacks {status.missing} entries after encoding")
    current = pod.run
    # The newest has the last word.
    for stats in record_files.load_all(pod.output, paths.ENCODE_STATS, EncodeStats):
        current = current.with_fast_paths(stats.fast_paths, stats.fast_path_timings)
    pod.output.write(paths.RUN, record_files.to_json(current))
    report = None if sealed else record_files.load(pod.output, paths.DATASET_REPORT, DatasetReport)
    seal(pod, current, inventory, status, report)


def seal(
    pod: Pod, current: Run, inventory: Inventory, status: CacheStatus, report: DatasetReport | None
) -> None:
    """Writes the list. Without the scan's report, it is sealed already and is only confirmed."""
    inventory.write_receipt()
    if report is None:
        for problem in status.problems:
            raise UserError(f"{problem.path} is part of this run, but now {problem.reason}")
        if status.replaced:  # They are the same examples, in other cache entries.
            write_references(current, status.examples, pod.cache)
            with as_parquet(status.examples) as file:
                pod.output.upload(paths.EXAMPLE_LIST, file)
        return
    if status.replaced:
        write_references(current, [*status.replaced, *status.examples], pod.cache)
    data = current.spec.data
    report = account_for(report, status.examples, status.problems, data.fps)
    publish_report(report, data, pod.output)
    examples = split(current, status.examples, pod.output)
    if any(example.held_out for example in examples):
        report = account_for(report, examples, [], data.fps)
        publish_report(report, data, pod.output)
    pod.output.write(paths.RUN, record_files.to_json(current.but(draws_an_epoch=draws_an_epoch(examples))))
    with as_parquet(examples) as file:
        pod.output.create(paths.EXAMPLE_LIST, file)
    log.info(
        "Sealed %s: %d held out, %d rejected, %d missing",
        *(counted(report.used, "example"), report.held_out, report.rejected, report.missing),
    )
