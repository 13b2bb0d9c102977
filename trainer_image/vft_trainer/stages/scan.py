"""Finds, on a CPU, every mistake that a CPU can find, and plans what is left of the run."""

import itertools
import logging
import math

from vft import paths, runfiles
from vft.errors import UserError
from vft.runfiles import DatasetReport, Result, Run
from vft.stages import Plan
from vft.store import Missing
from vft.store.base import no_conditional_writes_warning
from vft_trainer import needs
from vft_trainer.checkpoints.progress import refuse_to_start_over, whole_export
from vft_trainer.checkpoints.shelf import committed_steps
from vft_trainer.data.accounting import publish_report
from vft_trainer.data.damage import verify_if_damage_recurs
from vft_trainer.data.holding import hold
from vft_trainer.data.inventory import Inventory
from vft_trainer.data.keys import CacheKeys
from vft_trainer.data.samples import Sample, as_parquet, load_samples
from vft_trainer.data.survey import survey
from vft_trainer.estimate.fit import Fit
from vft_trainer.families import family_of
from vft_trainer.models.mirror import mirror
from vft_trainer.pod import Pod
from vft_trainer.resolve import resolve_run
from vft_trainer.sampling.backlog import backlog
from vft_trainer.sampling.sampler import first_frame
from vft_trainer.stages.seal import seal
from vft_trainer.training.denoiser import skeleton, trained_shapes
from vft_trainer.training.initial import initial_weights
from vft_trainer.training.order import Order, hold_out

log = logging.getLogger(__name__)

_ENTRIES_WORTH_A_POD = 64
"""Fewer would take a pod less time than fetching the encoders."""


def run(pod: Pod) -> Plan:
    if store_warning := check_output(pod):
        log.warning("Warning: %s", store_warning)
    return _plan(pod).but(store_warning=store_warning)


def check_output(pod: Pod) -> str | None:
    """Gives any warning. It is impatient, since a wrong endpoint should show at once."""
    output = pod.store(pod.request.spec.storage.output, patient=False)
    return None if output.check_writable() else no_conditional_writes_warning(output)


def _plan(pod: Pod) -> Plan:
    current, previous, fit = check_run(pod)
    spec, cache = current.spec, pod.store(current.spec.storage.cache)
    if warning := fit.warning(spec.train):
        log.warning("Warning: %s", warning)

    sealed = _sealed_samples(pod) if previous else None
    to_sample = needs.to_sample(current) if spec.validation.prompts else None
    done = _work_done(pod, current, sealed) if sealed else Plan()
    if done.complete:
        return done
    if done.trained:
        _claim_output(pod, current, first=False)
        mirror(current, pod)
        return done.but(sample=to_sample)
    samples, report = (sealed, None) if sealed else _survey(current, pod)
    hold_out(samples, spec)
    _claim_output(pod, current, first=previous is None)
    hold(current, samples, cache)
    mirror(current, pod)

    keys = CacheKeys(current)
    texts = keys.captions(samples)
    entries = itertools.chain((sample.latent_key for sample in samples), texts)
    verify_if_damage_recurs(pod, cache, entries, receipt=keys.receipt)
    inventory = Inventory(current, cache)
    stock = inventory.take_stock(samples, texts)
    log.info("The cache lacks %d latents and %d texts", len(stock.lacking_clips), len(stock.lacking_texts))
    if stock.lacking:
        with as_parquet(samples) as file:
            pod.output.upload(paths.CANDIDATES, file)
    else:
        seal(pod, inventory, stock, report)
    return Plan(
        encode_pods=min(math.ceil(stock.lacking / _ENTRIES_WORTH_A_POD), spec.compute.ranks),
        encode=needs.to_encode(current),
        train=needs.to_train(current, samples, model=fit.model),
        sample=to_sample,
        warning=warning,
    )


def check_run(pod: Pod) -> tuple[Run, Run | None, Fit]:
    """The run that the spec asks for, the one that its output already holds, and how it fits its GPUs."""
    previous = runfiles.find(pod.output, paths.RUN, Run)
    current, fit = resolve_run(pod, previous)
    pod.store(current.spec.storage.cache).check_writable()
    train, family = current.spec.train, family_of(current.model)
    if train.lora.initial and not committed_steps(pod.output):
        initial_weights(pod, train.lora, family, trained_shapes(skeleton(family, train)))
    for prompt in current.spec.validation.prompts or []:
        first_frame(prompt, family, current.spec.data.buckets[0], pod.store)
    return current, previous, fit


def _survey(run: Run, pod: Pod) -> tuple[list[Sample], DatasetReport]:
    samples, report = survey(run, pod)
    log.info("Using %d of %d clips (%s)", report.used, report.listed, report.layout)
    for warning in report.warnings:
        log.warning("Warning: %s", warning)
    publish_report(report, run.spec.data, pod.output)
    return samples, report


def _sealed_samples(pod: Pod) -> list[Sample] | None:
    try:
        return load_samples(pod.output, paths.EXAMPLE_LIST)
    except Missing:
        return None


def _work_done(pod: Pod, current: Run, samples: list[Sample]) -> Plan:
    """Also reopens a finished run that now has more steps to go, or other prompts."""
    total = Order(hold_out(samples, current.spec).training, current.spec.train).total_steps
    result, saved = runfiles.find_intact(pod.output, paths.RESULT, Result), committed_steps(pod.output)
    final, validation = whole_export(pod.output, paths.FINAL_EXPORT), current.spec.validation
    reached = max([result.step if result else 0, final.step if final else 0, *saved])
    if reached > total:
        raise UserError(f"the run has already reached step {reached}, and the spec now ends it at {total}")
    is_exported = final is not None and final.step == total
    if is_exported and result and result.step == total and not backlog(pod.output, validation):
        log.info("The run is already complete, at step %d", total)
        pod.report(total, total, unit="steps", saved=total, loss=result.loss, held_out=result.held_out)
        return Plan(complete=True)
    is_trained = is_exported and bool(validation.prompts)
    if not (saved or is_trained):
        refuse_to_start_over(pod.output, current)
    pod.output.delete(paths.RESULT)
    return Plan(trained=is_trained)


def _claim_output(pod: Pod, current: Run, *, first: bool) -> None:
    content = runfiles.to_json(current)
    if not first:
        pod.output.write(paths.RUN, content)
    elif not pod.output.create(paths.RUN, content) and pod.output.read(paths.RUN) != content:
        raise UserError(f"another run has just claimed {pod.output.url()}; choose another storage.output")
