"""Does the scan's work without claiming the output, and puts the result into words."""

from collections.abc import Iterator

from vft.formatting import counted, size
from vft.records import Record
from vft.runfiles import DatasetReport, Run
from vft_trainer.data.accounting import NO_FILE, account_for
from vft_trainer.data.inventory import Inventory
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample
from vft_trainer.data.survey import survey
from vft_trainer.estimate.forecast import Forecast, forecast
from vft_trainer.needs import cache_bytes
from vft_trainer.pod import Pod
from vft_trainer.stages.scan import check_output, check_run
from vft_trainer.training.order import hold_out

_PROBLEMS_SHOWN = 10


class CacheUse(Record):
    latents: int
    latents_cached: int
    texts: int
    texts_cached: int
    bytes: int
    bytes_to_add: int


class Findings(Record):
    dataset: DatasetReport
    cache: CacheUse
    trained_parameters: int
    estimates: Forecast | None

    def lines(self) -> Iterator[str]:
        report, cache = self.dataset, self.cache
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


def examine(pod: Pod) -> tuple[Run, list[Sample], Findings]:
    store_warning = check_output(pod)
    run, _, fit = check_run(pod)
    samples, report = survey(run, pod)
    texts = CacheKeys(run).captions(samples)
    stock = Inventory(run, pod.store(run.spec.storage.cache)).take_stock(samples, texts)
    clips = {sample.latent_key: sample for sample in stock.samples}.values()
    use = CacheUse(
        latents=len(clips),
        latents_cached=len(clips) - len(stock.lacking_clips),
        texts=len(texts),
        texts_cached=len(texts) - len(stock.lacking_texts),
        bytes=cache_bytes(run, clips, len(texts)),
        bytes_to_add=cache_bytes(run, stock.lacking_clips, len(stock.lacking_texts)),
    )
    report = account_for(report, stock.samples, stock.problems)
    if store_warning:
        report = report.but(warnings=[*report.warnings, store_warning])
    estimates = None
    if stock.samples and run.spec.compute.gpus_per_node:
        training = hold_out(stock.samples, run.spec).training
        estimates = forecast(run, fit, training, stock.lacking_clips, len(stock.lacking_texts))
    findings = Findings(dataset=report, cache=use, trained_parameters=fit.model.trained, estimates=estimates)
    return run, stock.samples, findings
