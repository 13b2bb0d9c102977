"""Finds, on a CPU, every mistake that a CPU can find, and plans what is left of the run."""

import itertools
import logging
import math
import os
import urllib.request

from vft.common.errors import UserError
from vft.common.formatting import counted
from vft.protocol.stages import Plan, Progress
from vft.runs import history, paths, ranking, record_files
from vft.runs.dataset_report import DatasetReport
from vft.runs.manifests import CheckpointManifest
from vft.runs.ownership import refuse_shared_folders
from vft.runs.results import Result
from vft.runs.run_record import Run
from vft.runs.scores import forget_failures
from vft.runs.verdict import load_recommendation
from vft.spec import Spec
from vft.store import Store
from vft_trainer.cache.damage import verify_if_damage_recurs
from vft_trainer.cache.inventory import Inventory
from vft_trainer.cache.keys import CacheKeys
from vft_trainer.cache.references import write_references
from vft_trainer.checkpoints.retention import committed_steps, manifest_key
from vft_trainer.checkpoints.start_over import refuse_to_start_over
from vft_trainer.data.example import Example
from vft_trainer.models.adapter_copies import keep_copies
from vft_trainer.models.mirror import mirror
from vft_trainer.models.scoring_models import mirror_scoring_models
from vft_trainer.outputs.example_list import as_parquet
from vft_trainer.outputs.exports import intact_export
from vft_trainer.planning import needs
from vft_trainer.planning.remedies import memory_warning
from vft_trainer.planning.smaller_gangs import smaller_gangs
from vft_trainer.sampling.backlog import backlog
from vft_trainer.scanning.accounting import publish_report
from vft_trainer.scanning.caption_prompts import with_captions_as_prompts
from vft_trainer.scanning.dataset_scan import scan_dataset
from vft_trainer.scanning.preparation import Preparation
from vft_trainer.stages.pod import Pod
from vft_trainer.stages.preflight import CheckedRun, check_output, check_run
from vft_trainer.stages.preparation_plan import plan_preparation
from vft_trainer.stages.seal import seal
from vft_trainer.stages.sealed import find_sealed
from vft_trainer.stages.split import fork_warning, split

log = logging.getLogger(__name__)

_ENTRIES_WORTH_A_POD = 64
"""Fewer would take a pod less time than fetching the encoders."""


def run(pod: Pod) -> Plan:
    spec = pod.request.spec
    if store_warning := check_output(pod.store(spec.storage.output, patient=False)):
        log.warning("Warning: %s", store_warning)
    with pod.progress.keep_alive():
        checked = check_run(spec, pod.workspace)
    if not pod.output.present([paths.RESULT]):  # A finished run may turn out to be left as it is.
        pod.mailbox.allow_log()
    is_redirected = _may_redirect(spec.storage.endpoint)
    last = history.load_last_attempt(pod.output) if spec.compute.gpus_per_node else None
    return _plan(pod, checked).but(
        store_warning=store_warning,
        is_store_redirected=is_redirected,
        stored_gpu_hours=last.run_gpu_hours if last else None,
    )


def _may_redirect(endpoint: str | None) -> bool:
    """Whether the environment names an endpoint where the spec has none, or a proxy for plain HTTP."""
    if endpoint:
        return endpoint.lower().startswith("http:") and "http" in urllib.request.getproxies()
    return any(name.startswith("AWS_ENDPOINT_URL") for name in os.environ)


def _plan(pod: Pod, checked: CheckedRun) -> Plan:
    if warning := memory_warning(checked.fit):
        log.warning("Warning: %s", warning)
    sealed = None if checked.is_new else find_sealed(checked.run, pod.workspace)
    current = sealed.run if sealed else checked.run
    spec = current.spec
    cache = pod.store(spec.storage.cache)
    examples, report, doubt, lacking = (
        (sealed.examples, sealed.report, sealed.warning, None) if sealed else _scan(pod, checked)
    )
    current = with_captions_as_prompts(current, examples)
    unused = sealed.unused_changes if sealed else None
    if doubt := ". Also, ".join(filter(None, [doubt, unused])) or None:
        log.warning("Warning: %s", doubt)
    to_sample = None
    if spec.validation.prompts:
        loras = [*current.exported_adapters, *current.stacked_loras]
        to_sample = needs.to_sample(spec, current.model, loras, current.scoring_models.values())
    done = _work_done(pod, current, sealed.last_step) if sealed else Plan()
    done = done.but(input_warning=doubt, unused_changes=unused)
    if done.complete or done.paused_at:
        # Such a run is left as it is, unless it is a copy, or has news for `vft score` or `vft publish`.
        if has_new_scorers := current.scoring_models != pod.run.scoring_models:
            write_references(current, examples, cache)
            _mirror(pod, current, cache)
        has_new_captions = current.captions_as_prompts != pod.run.captions_as_prompts
        if has_new_scorers or has_new_captions or current.id != pod.run.id:
            pod.output.write(paths.RUN, record_files.to_json(current))
        return done
    if not sealed:
        refuse_shared_folders(pod.output, current)
    pod.mailbox.forbid_log()  # Another run may have claimed the output meanwhile.
    _claim_output(pod.output, current, is_new=checked.is_new)
    pod.mailbox.allow_log()
    with pod.progress.keep_alive():
        keep_copies(current, pod.output, pod.store)
    if done.trained:
        write_references(current, examples, cache)
        _mirror(pod, current, cache)
        return done.but(sample=to_sample, sample_pods=_sample_pods(spec))

    if checked.fork:
        with pod.progress.keep_alive():
            checked.fork.make(pod.output)
    elif current.fork_step and not committed_steps(pod.output):
        refuse_to_start_over(pod.output, current.spec.train, current.fork_step)
    with pod.progress.keep_alive():
        if lacking and (first := plan_preparation(spec, current.captioner, lacking, pod.workspace)):
            return first
    write_references(current, examples, cache)
    _mirror(pod, current, cache)
    keys = CacheKeys(current)
    texts = (caption.key for example in examples for caption in keys.captions(example))
    entries = itertools.chain((key for example in examples for key in example.latent_keys), texts)
    verify_if_damage_recurs(pod.output, cache, entries, pod.progress, receipt=keys.receipt)
    inventory = Inventory(current, cache)
    status = inventory.list_missing_entries(examples)
    log.info(
        "The cache lacks %s and %s",
        counted(len(status.missing_latents), "latent"),
        counted(len(status.missing_texts), "text"),
    )
    if status.missing:
        if status.replaced:
            write_references(current, [*status.replaced, *status.examples], cache)
        with as_parquet(examples) as file:
            pod.output.upload(paths.CANDIDATES, file)
    else:
        seal(pod, current, inventory, status, None if sealed else report)
    smaller = smaller_gangs(pod.request.spec, checked.fit)
    return Plan(
        encode_pods=min(math.ceil(status.missing / _ENTRIES_WORTH_A_POD), spec.compute.ranks),
        encode=needs.to_encode(current.spec, current.model),
        train=needs.to_train(
            current.spec, current.model, examples, [checked.fit, *smaller], current.adapters
        ),
        sample=to_sample,
        sample_pods=_sample_pods(spec),
        warning=warning,
        input_warning=_input_warning(report, doubt),
        unused_changes=unused,
        smaller_gangs=tuple(fit.spec.compute.nodes for fit in smaller),
        trains_on_any_size=True,
    )


def _sample_pods(spec: Spec) -> int:
    """No more than a step has samples."""
    return max(min(spec.compute.sample_pods, sum(map(len, spec.validation.grid))), 1)


def _input_warning(report: DatasetReport, doubt: str | None) -> str | None:
    warnings = report.index_warnings
    if others := warnings[1:]:
        warnings = [warnings[0], f"{paths.DATASET_REPORT} has {counted(len(others), 'more such warning')}"]
    return ". Also, ".join(filter(None, [doubt, *warnings])) or None


def _scan(pod: Pod, checked: CheckedRun) -> tuple[list[Example], DatasetReport, str | None, Preparation]:
    """The examples, their report, any warning, and what must still be analyzed or captioned."""
    run = checked.run
    examples, report, lacking = scan_dataset(run, pod.workspace)
    if lacking.files_to_analyze:  # The counts mean nothing yet.
        return examples, report, None, lacking
    log.info("Using %d of %d clips (%s)", report.used, report.listed, report.layout)
    for warning in report.warnings:
        log.warning("Warning: %s", warning)
    publish_report(report, run.spec.data, pod.output)
    doubt = fork_warning(run, split(run, examples, pod.output, checked.fork))
    return examples, report, doubt, lacking


def _work_done(pod: Pod, current: Run, total: int) -> Plan:
    """What is left of a sealed run. It reopens a finished one that now has more steps, or other prompts."""
    forget_failures(pod.output, current)
    result = record_files.find_intact(pod.output, paths.RESULT, Result)
    saved = committed_steps(pod.output)
    final = intact_export(pod.output, paths.FINAL_EXPORT)
    validation = current.spec.validation
    is_exported = final is not None and final.step == total
    has_ended = is_exported and result is not None and result.step == total
    if result and has_ended and not backlog(pod.output, current):
        log.info("The run is already complete, at step %d", total)
        progress = result.progress(load_recommendation(pod.output), ranking.load_standing(pod.output))
        pod.progress.report(progress, "steps")
        return Plan(complete=True)
    is_trained = is_exported and bool(validation.prompts)
    if not (saved or is_trained):
        refuse_to_start_over(pod.output, current.spec.train, current.fork_step)
    refuse_shared_folders(pod.output, current)
    pod.output.delete(paths.RESULT)
    # Without prompts nothing would renew the verdict, and with other prompts or scores it no longer holds.
    if has_ended or not validation.prompts:
        pod.output.delete(paths.VERDICT)
    if saved and saved[-1] < total and _has_paused(pod.output, saved[-1], pod.request.spec.pause_at_step):
        pod.progress.report(_progress_at_the_pause(pod.output, saved[-1], total), "steps")
        return Plan(paused_at=saved[-1])
    return Plan(trained=is_trained)


def _has_paused(output: Store, newest: int, pause_at_step: int | None) -> bool:
    """A checkpoint that was saved on the way out has no held-out loss and no export, so a gang adds them."""
    if pause_at_step is None or newest < pause_at_step:
        return False
    checkpoint = record_files.find_intact(output, manifest_key(newest), CheckpointManifest)
    return checkpoint is not None and checkpoint.scheduled


def _progress_at_the_pause(output: Store, step: int, total: int) -> Progress:
    steps = [metrics for metrics in history.load_newest_metrics(output) if metrics.step <= step]
    return Progress(
        done=step,
        total=total,
        saved=step,
        loss=history.mean_loss(steps),
        held_out=history.last_evaluation(steps),
        standing=ranking.standing(output, steps, stopped_early=False),
    )


def _claim_output(output: Store, run: Run, *, is_new: bool) -> None:
    content = record_files.to_json(run)
    if not is_new:
        output.write(paths.RUN, content)
    elif not output.create(paths.RUN, content) and output.read(paths.RUN) != content:
        raise UserError(f"another run has just claimed {output.url()}; choose another storage.output")


def _mirror(pod: Pod, run: Run, cache: Store) -> None:
    with pod.progress.keep_alive():
        mirror(run.model, run.spec.model.source, cache, pod.scratch)
        mirror_scoring_models(run.spec.validation, run.scoring_models, cache, pod.scratch)
