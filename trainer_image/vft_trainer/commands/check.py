"""`vft check`: what a job would do, found out on a CPU."""

import contextlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from vft.common.errors import UserError
from vft.launch.local import visible_gpus, with_local_gpus
from vft.spec import Spec
from vft.spec.resolved import with_gpus
from vft_trainer.commands.check_cost import Cost
from vft_trainer.commands.check_report import CheckReport, check_job
from vft_trainer.commands.check_trials import SweepCost
from vft_trainer.commands.contact_sheet import draw_sheet
from vft_trainer.decoding import marks
from vft_trainer.planning.context_parallel import CannotShareError
from vft_trainer.planning.efficiency import MeasuredSpeeds
from vft_trainer.runtime.workspace import local_workspace
from vft_trainer.scanning.accounting import enforce_limits

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class CheckResult:
    report: CheckReport
    sheet: Path | None
    """The contact sheet, if one was drawn."""
    refusal: str | None
    """Why the run would not pass its scan, or why the sheet could not be written."""
    sweep: SweepCost | None = None
    """For a sweep, all of its trials. The report is then that of the first."""


def run(
    spec: Spec,
    folder: Path,
    *,
    sheet: Path | None,
    measured: str | None,
    price: float | None,
    currency: str | None,
) -> CheckResult:
    """The spec's relative paths start at `folder`."""
    speeds = MeasuredSpeeds() if measured is None else MeasuredSpeeds.parse(measured)
    target = sheet.absolute() if sheet else None
    drawn = None
    with local_workspace(spec.storage) as workspace, contextlib.chdir(folder):
        current, examples, report = on_usual_nodes(
            spec, partial(check_job, workspace=workspace, measured=speeds)
        )
        if report.estimates and price is not None:
            report = report.but(cost=Cost.of(report.estimates, price, currency))
        try:
            if target and examples and marks.is_someone_elses(target, marks.CONTACT_SHEET):
                log.warning(
                    "Warning: %s is not a contact sheet, so none was drawn; name another --sheet", sheet
                )
            elif target and examples:
                draw_sheet(current.spec, current.model, examples, target)
                drawn = sheet
            if not (report.is_sealed or report.files_to_analyze):
                enforce_limits(report.dataset, current.spec.data, where="--json lists all")
        except UserError as error:
            return CheckResult(report, drawn, str(error))
    return CheckResult(report, drawn, report.refusal)


def on_usual_nodes(spec: Spec, work: Callable[[Spec], T]) -> T:
    """Only the cluster knows a node's GPUs. Most have 8, and a job that cannot use so many is for fewer.

    A job whose output is a folder is taken to be for `vft run`, if this machine has GPUs for it.
    """
    if spec.compute.gpus_per_node is not None:
        return work(spec)
    if "://" not in spec.storage.output and (gpus := len(visible_gpus())) >= spec.compute.nodes:
        return work(with_local_gpus(spec, gpus))
    try:
        return work(with_gpus(spec, 8))
    except CannotShareError:
        share = (spec.train.global_batch_size or 0) // (spec.train.micro_batch_size * spec.compute.nodes)
        return work(with_gpus(spec, math.gcd(share, 8)))
