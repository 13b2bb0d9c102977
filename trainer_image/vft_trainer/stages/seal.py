"""Fixes the list of samples for good, now that the encoders have shown which clips are usable."""

import logging

from vft import layout, runfiles
from vft.errors import Stale, UserError
from vft.runfiles import DatasetReport, Problem
from vft.store import Missing
from vft_trainer.data.accounting import account_for
from vft_trainer.data.inventory import Inventory
from vft_trainer.data.samples import load_samples, to_parquet
from vft_trainer.pod import Pod
from vft_trainer.training.order import hold_out

log = logging.getLogger(__name__)


def run(pod: Pod) -> None:
    try:
        samples, sealed = load_samples(pod.output, layout.SAMPLES), True
    except Missing:
        samples, sealed = load_samples(pod.output, layout.CANDIDATES), False
    keys = [key for sample in samples for key in (sample.latent_key, sample.text_key)]
    inventory = Inventory(pod.store(pod.run.spec.storage.cache), keys)
    if lacking := sum(map(inventory.lacks, set(keys))):
        raise Stale(f"the cache still lacks {lacking} entries after encoding")
    reasons = {s.path: reason for s in samples if (reason := inventory.rejection(s.latent_key))}
    if sealed:
        for path, reason in reasons.items():
            raise UserError(f"{path} is part of this run, but now {reason}")
        return

    report = runfiles.load(pod.output, layout.DATASET_REPORT, DatasetReport)
    reasons |= {problem.path: problem.reason for problem in report.problems}
    problems = [Problem(path=path, reason=reason) for path, reason in reasons.items()]
    report = account_for(report.listed, problems, pod.run.spec.data, pod.output)
    usable = [sample for sample in samples if sample.path not in reasons]
    hold_out(usable, pod.run.spec)
    pod.output.create(layout.SAMPLES, to_parquet(usable))
    log.info(
        "Sealed %d samples; %d clips are rejected, %d missing", report.used, report.rejected, report.missing
    )
