"""Does the scan's work without claiming the output, and puts the result into words."""

from collections.abc import Iterator

from vft.common.errors import UserError
from vft.common.formatting import counted, size, some_of
from vft.common.records import Record
from vft.runs.dataset_report import Counts, DatasetReport
from vft.runs.run_record import Ancestor, Run
from vft.spec import Spec
from vft.store import open_store
from vft_trainer.cache.inventory import Inventory
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.commands import review
from vft_trainer.commands.check_cost import Cost
from vft_trainer.commands.contact_sheet import sampled
from vft_trainer.commands.learning_rates import RateStretch, newest_checkpoint, rate_stretches
from vft_trainer.commands.review import ShownWindow
from vft_trainer.data.example import Example, by_latent_key
from vft_trainer.data.order import order_of
from vft_trainer.planning.efficiency import MeasuredSpeeds
from vft_trainer.planning.estimates import Estimates, estimate
from vft_trainer.planning.needs import cache_bytes
from vft_trainer.preparing.analyzing import analyze_files
from vft_trainer.runtime.workspace import Workspace
from vft_trainer.scanning.accounting import NO_FILE, account_for
from vft_trainer.scanning.dataset_scan import scan_dataset
from vft_trainer.scanning.layouts import prompts
from vft_trainer.scanning.preparation import TO_BE_GENERATED, Preparation
from vft_trainer.stages.preflight import check_output, check_run
from vft_trainer.stages.sealed import find_sealed
from vft_trainer.stages.split import fork_warning, split
from vft_trainer.training.schedule import Schedule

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
    cost: Cost | None = None
    """What the estimated hours cost, if a price is known."""
    is_sealed: bool
    """Whether the output holds a sealed run, whose examples these then are."""
    lineage: list[Ancestor] = []
    learning_rates: list[RateStretch] = []
    """The learning rates of the steps that are left."""
    refusal: str | None = None
    """Why the examples cannot be split."""
    files_to_analyze: int = 0
    """How many files the check had no time to analyze. None of the report's figures includes them."""
    windows_to_caption: int = 0
    windows: list[ShownWindow] = []

    def lines(self) -> Iterator[str]:
        report = self.dataset
        cache = self.cache
        if self.is_sealed:
            yield "Sealed    the run has started, and these are the examples that it started with"
        if self.lineage:
            parent = self.lineage[-1]
            yield f"{parent.relation.title():10}of {parent.output}, after step {parent.step:,}"
        yield f"Layout    {report.layout}"
        yield from _count_lines(report, report.layout)
        for set_report in (listed for listed in report.sets if listed.name):
            yield f"Set       {set_report.name}: {set_report.source} ({set_report.layout})"
            yield from (f"  {line}" for line in _count_lines(set_report, set_report.layout, whole=report))
        yield f"Captions  {report.truncated_captions:,} cut short, {report.fallback_captions:,} fallback"
        yield (
            f"Cache     has {cache.latents_cached:,} of {cache.latents:,} latents"
            f" and {cache.texts_cached:,} of {cache.texts:,} texts"
        )
        yield f"Storage   about {size(cache.bytes)} in the cache, of which {size(cache.bytes_to_add)} is new"
        yield f"Trained   {self.trained_parameters:,} parameters"
        yield from (f"Rate      {stretch}" for stretch in self.learning_rates)
        for files in report.passed_over:
            yield f"Not used  {counted(files.count, 'file')} like {files.example}" + (
                f" ({files.ours})" if files.ours else ""
            )
        for noun, names in {"column": report.unused_columns, "table or list": report.unused_indexes}.items():
            if names:
                yield f"Not used  {noun}: {some_of(names, _PROBLEMS_SHOWN)}"
        if self.files_to_analyze:
            yield f"To do     analyze {counted(self.files_to_analyze, 'file')}, which no figure here includes"
        if self.windows_to_caption:
            yield f"To do     caption {counted(self.windows_to_caption, 'window')}"
        for window in self.windows:
            yield from window.lines()
        for warning in report.warnings:
            yield f"Warning   {warning}"
        unused = {
            "Missing ": [problem for problem in report.problems if problem.reason == NO_FILE],
            "Rejected": [problem for problem in report.problems if problem.reason != NO_FILE],
            "Left out": report.left_out_windows,
        }
        for label, problems in unused.items():
            for problem in problems[:_PROBLEMS_SHOWN]:
                yield f"{label}  {problem.path} {problem.reason}"
            if more := problems[_PROBLEMS_SHOWN:]:
                yield f"{label}  {len(more):,} more, which --json lists"
        if self.estimates:
            yield ""
            yield from self.estimates.lines()
        if self.cost:
            yield ""
            yield from self.cost.lines()


def _count_lines(counts: Counts, layout: str, whole: Counts | None = None) -> Iterator[str]:
    """`whole` is given for one set of it."""
    width = 8 if whole else 10
    clips = f"{counts.used:,} used, {counts.missing:,} missing, {counts.rejected:,} rejected"
    left_out = f"; {counts.left_out:,} more left out" if counts.left_out else ""
    filtered = f", after filtering out {counts.filtered_out:,}" if counts.filtered_out else ""
    label = "Prompts" if layout.startswith(prompts.LAYOUT) else "Clips"
    yield f"{label:{width}}{clips}, of {counts.listed:,} listed{filtered}{left_out}"
    share = f" ({counts.draws_an_epoch / whole.draws_an_epoch:.0%})" if whole and whole.draws_an_epoch else ""
    masked = f"; {counts.masked:,} with a loss mask" if counts.masked else ""
    silent = f"; {counts.without_sound:,} without sound" if counts.without_sound else ""
    yield (
        f"{'Split':{width}}{counts.used - counts.held_out:,} trained on and {counts.held_out:,} held out;"
        f" {counted(counts.draws_an_epoch, 'draw')} an epoch{share}{masked}{silent}"
    )
    if seconds := counts.footage_seconds:
        unused = seconds - counts.used_seconds
        unknown = counts.videos_of_unknown_length
        yield (
            f"{'Footage':{width}}{counts.used_seconds:,.1f} s of {seconds:,.1f} s used;"
            f" {unused:,.1f} s ({unused / seconds:.0%}) unused"
            + (f", and {counted(unknown, 'rejected video')} of unknown length" if unknown else "")
        )
    for bucket, count in counts.buckets.items():
        yield f"{'Bucket':{width}}{bucket}: {count:,}"


def _scan_with_a_sample_prepared(
    run: Run, workspace: Workspace
) -> tuple[list[Example], DatasetReport, Preparation]:
    """Analyzes some of the files that need it, and captions the windows that will be shown."""

    examples, report, lacking = scan_dataset(run, workspace)
    if lacking.files_to_analyze:
        analyze_files(run.spec, review.some_files(list(lacking.files_to_analyze.values())), workspace)
        examples, report, lacking = scan_dataset(run, workspace)
    uncaptioned = [
        example for example in review.some_windows(examples) if example.text_key == TO_BE_GENERATED
    ]
    if not (uncaptioned and review.is_quick_to_caption(run.captioner)):
        return examples, report, lacking
    review.caption_here(run.spec, run.captioner, uncaptioned, workspace)
    return scan_dataset(run, workspace)


def check_job(
    spec: Spec, workspace: Workspace, measured: MeasuredSpeeds
) -> tuple[Run, list[Example], CheckReport]:
    stores = workspace.open_store
    store_warning = check_output(open_store(spec.storage.output, spec.storage, patient=False))
    checked = check_run(spec, workspace)
    run = checked.run
    fps = run.spec.data.fps
    inventory = Inventory(run, stores(run.spec.storage.cache))
    lacking = None
    if sealed := None if checked.is_new else find_sealed(run, workspace):
        examples, report = sealed.examples, sealed.report
    else:
        examples, report, lacking = _scan_with_a_sample_prepared(run, workspace)
    status = inventory.list_missing_entries(examples)
    texts = CacheKeys(run).by_text_key(status.examples)
    latents = by_latent_key(status.examples)
    use = CacheUse(
        latents=len(latents),
        latents_cached=len(latents) - len(status.missing_latents),
        texts=len(texts),
        texts_cached=len(texts) - len(status.missing_texts),
        bytes=cache_bytes(run.spec, run.model, latents, len(texts)),
        bytes_to_add=cache_bytes(run.spec, run.model, status.missing_latents, len(status.missing_texts)),
    )
    examples = status.examples
    doubt = sealed.warning if sealed else None
    unused = sealed.unused_changes if sealed else None
    refusal = None
    if not sealed:
        try:
            examples = split(run, examples, stores(spec.storage.output), checked.fork)
            doubt = fork_warning(run, examples)
        except UserError as error:
            refusal = None if lacking and lacking.files_to_analyze else str(error)
    report = account_for(report, examples, status.problems, fps)
    sets = len(run.spec.data.all_sets)
    by_set = ([example for example in examples if example.set_index == index] for index in range(sets))
    shown = [example for own in by_set for example in sampled(own, sets)]
    of_sample = review.cut_warning(run.spec.data, shown, stores), review.mask_warning(run, shown, stores)
    others = filter(None, [doubt, unused, store_warning, *of_sample])
    report = report.but(warnings=[*report.warnings, *others])
    estimates = None
    if report.draws_an_epoch and run.spec.compute.gpus_per_node:
        estimates = estimate(run, checked.fit, examples, status, measured)
    rates = []
    if report.draws_an_epoch:
        resumed = checked.fork.checkpoint if checked.fork else newest_checkpoint(stores(spec.storage.output))
        total = sealed.last_step if sealed else order_of(examples, run).total_steps
        schedule = Schedule.of(run.spec.train, total=total, resumed=resumed)
        rates = rate_stretches(schedule, done=min(resumed.step, total) if resumed else 0, total=total)
    findings = CheckReport(
        dataset=report,
        cache=use,
        trained_parameters=checked.fit.model.trained,
        estimates=estimates,
        is_sealed=bool(sealed),
        lineage=run.lineage,
        learning_rates=rates,
        refusal=refusal,
        files_to_analyze=len(lacking.files_to_analyze) if lacking else 0,
        windows_to_caption=len(lacking.examples_to_caption) if lacking else 0,
        windows=review.shown_windows(run.spec, examples, stores),
    )
    return run, examples, findings
