"""Does the scan's work without claiming the output, and puts the result into words."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from vft.formatting import counted, size
from vft.records import Record
from vft.runfiles import DatasetReport, Run
from vft.spec import Spec
from vft.store import open_store
from vft_trainer.cache.inventory import Inventory
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.data.example import Example, by_latent_key
from vft_trainer.data.holdout import hold_out
from vft_trainer.planning.estimates import Estimates, estimate
from vft_trainer.planning.needs import cache_bytes
from vft_trainer.planning.resolve import optimizer_warning
from vft_trainer.runtime.progress import ProgressDisplay, ProgressReporter
from vft_trainer.scanning.accounting import NO_FILE, account_for
from vft_trainer.scanning.dataset_scan import scan_dataset
from vft_trainer.stages.preflight import check_output, check_run

_PROBLEMS_SHOWN = 10


class CacheUse(Record):
    latents: int
    latents_cached: int
    texts: int
    texts_cached: int
    bytes: int
    bytes_to_add: int


class CheckReport(Record):
    dataset: DatasetReport
    cache: CacheUse
    trained_parameters: int
    estimates: Estimates | None

    def lines(self) -> Iterator[str]:
        report = self.dataset
        cache = self.cache
        yield f"Layout    {report.layout}"
        counts = f"{report.used:,} used, {report.missing:,} missing, {report.rejected:,} rejected"
        filtered = f", after filtering out {report.filtered_out:,}" if report.filtered_out else ""
        yield f"Clips     {counts}, of {report.listed:,} listed{filtered}"
        for bucket, count in report.buckets.items():
            yield f"Bucket    {bucket}: {count:,}"
        yield f"Captions  {report.truncated_captions:,} cut short, {report.fallback_captions:,} fallback"
        yield (
            f"Cache     has {cache.latents_cached:,} of {cache.latents:,} latents"
            f" and {cache.texts_cached:,} of {cache.texts:,} texts"
        )
        yield f"Storage   about {size(cache.bytes)} in the cache, of which {size(cache.bytes_to_add)} is new"
        yield f"Trained   {self.trained_parameters:,} parameters"
        for each in report.passed_over:
            yield f"Not used  {counted(each.count, 'file')} like {each.example}"
        for noun, names in {"column": report.unused_columns, "table or list": report.unused_indexes}.items():
            if names:
                rest = f" and {len(names) - _PROBLEMS_SHOWN:,} more" if names[_PROBLEMS_SHOWN:] else ""
                yield f"Not used  {noun}: {', '.join(names[:_PROBLEMS_SHOWN])}{rest}"
        for warning in report.warnings:
            yield f"Warning   {warning}"
        for label, missing in (("Missing ", True), ("Rejected", False)):
            problems = [problem for problem in report.problems if (problem.reason == NO_FILE) == missing]
            for problem in problems[:_PROBLEMS_SHOWN]:
                yield f"{label}  {problem.path} {problem.reason}"
            if more := problems[_PROBLEMS_SHOWN:]:
                yield f"{label}  {len(more):,} more, which --json lists"
        if self.estimates:
            yield ""
            yield from self.estimates.lines()


def check_job(spec: Spec, scratch: Path) -> tuple[Run, list[Example], CheckReport]:
    stores = partial(open_store, storage=spec.storage)
    store_warning = check_output(stores(spec.storage.output, patient=False))
    checked = check_run(spec, stores, scratch)
    run = checked.run
    examples, report = scan_dataset(run, stores, scratch, ProgressReporter(display=ProgressDisplay()))
    texts = CacheKeys(run).captions(examples)
    inventory = Inventory(run, stores(run.spec.storage.cache))
    status = inventory.list_missing_entries(inventory.with_combined_entries(examples), texts)
    latents = by_latent_key(status.examples)
    use = CacheUse(
        latents=len(latents),
        latents_cached=len(latents) - len(status.missing_latents),
        texts=len(texts),
        texts_cached=len(texts) - len(status.missing_texts),
        bytes=cache_bytes(run, latents, len(texts)),
        bytes_to_add=cache_bytes(run, status.missing_latents, len(status.missing_texts)),
    )
    report = account_for(report, status.examples, status.problems)
    others = filter(None, [store_warning, optimizer_warning(run.spec.train)])
    report = report.but(warnings=[*report.warnings, *others])
    estimates = None
    if status.examples and run.spec.compute.gpus_per_node:
        training = hold_out(status.examples, run.spec.validation.holdout_clips).training
        estimates = estimate(run, checked.fit, training, status.missing_latents, len(status.missing_texts))
    trained = checked.fit.model.trained
    return (
        run,
        status.examples,
        CheckReport(dataset=report, cache=use, trained_parameters=trained, estimates=estimates),
    )
