"""Fixes the list of samples for good, now that the encoders have shown which clips are usable."""

import logging

from vft import paths, runfiles
from vft.errors import Stale, UserError
from vft.runfiles import DatasetReport, EncodeStats
from vft_trainer.data.accounting import account_for, publish_report
from vft_trainer.data.holding import hold
from vft_trainer.data.inventory import Inventory, Stock
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import as_parquet, load_samples
from vft_trainer.pod import Pod
from vft_trainer.training.order import hold_out

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    sealed = pod.output.present([paths.EXAMPLE_LIST])
    samples = load_samples(pod.output, paths.EXAMPLE_LIST if sealed else paths.CANDIDATES)
    inventory = Inventory(pod.run, pod.store(pod.run.spec.storage.cache))
    stock = inventory.take_stock(samples, CacheKeys(pod.run).captions(samples))
    if stock.lacking:
        raise Stale(f"the cache still lacks {stock.lacking} entries after encoding")
    current = pod.run
    for stats in runfiles.load_all(
        pod.output, paths.ENCODE_STATS, EncodeStats
    ):  # The newest has the last word.
        current = current.with_fast_paths(stats.fast_paths, stats.fast_path_timings)
    pod.output.write(paths.RUN, runfiles.to_json(current))
    seal(
        pod,
        inventory,
        stock,
        None if sealed else runfiles.load(pod.output, paths.DATASET_REPORT, DatasetReport),
    )


def seal(pod: Pod, inventory: Inventory, stock: Stock, report: DatasetReport | None) -> None:
    """Without the scan's report, the list is sealed already and is only confirmed."""
    inventory.write_receipt()
    if report is None:
        for problem in stock.problems:
            raise UserError(f"{problem.path} is part of this run, but now {problem.reason}")
        return
    if stock.moved:
        hold(pod.run, [*stock.moved, *stock.samples], pod.store(pod.run.spec.storage.cache))
    report = account_for(report, stock.samples, stock.problems)
    publish_report(report, pod.run.spec.data, pod.output)
    hold_out(stock.samples, pod.run.spec)
    with as_parquet(stock.samples) as file:
        pod.output.create(paths.EXAMPLE_LIST, file)
    log.info(
        "Sealed %d samples; %d clips are rejected, %d missing", report.used, report.rejected, report.missing
    )
