"""`vft check`: what a job would do, found out on a CPU."""

import contextlib
import logging
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from vft.common.errors import UserError
from vft.common.formatting import printable
from vft.protocol.chart_values import pool_of
from vft.protocol.job_file import load_manifest
from vft.spec import Spec
from vft.spec.resolved import with_gpus
from vft_trainer.commands.check_cost import Cost
from vft_trainer.commands.check_report import check_job
from vft_trainer.commands.contact_sheet import draw_sheet
from vft_trainer.decoding import marks
from vft_trainer.planning.context_parallel import CannotShareError
from vft_trainer.planning.efficiency import MeasuredSpeeds
from vft_trainer.scanning.accounting import enforce_limits

log = logging.getLogger(__name__)

T = TypeVar("T")


def run(
    job: Path,
    overrides: list[str],
    sheet: Path,
    endpoint: str | None,
    measured: str | None,
    as_json: bool,
    price: float | None = None,
    values: Path | None = None,
) -> None:
    speeds = MeasuredSpeeds() if measured is None else MeasuredSpeeds.parse(measured)
    if price is not None and not 0 <= price < math.inf:
        raise UserError(f"--price is {price:g}, and must be what a GPU-hour costs, such as 2.5")
    spec = load_manifest(job, overrides).spec
    currency = None
    if values:
        pool = pool_of(spec, values)
        spec = pool.place(spec)
        if pool.price:
            price, currency = pool.price.per_gpu_hour if price is None else price, pool.price.currency
    target = sheet.absolute()
    spec = spec.but(storage=spec.storage.but(endpoint=endpoint or spec.storage.endpoint))
    with tempfile.TemporaryDirectory(prefix="vft-") as scratch, contextlib.chdir(job.parent):
        current, examples, report = on_usual_nodes(spec, lambda each: check_job(each, Path(scratch), speeds))
        if report.estimates and price is not None:
            report = report.but(cost=Cost.of(report.estimates, price, currency))
        words = "\n".join(map(printable, report.lines()))
        print(report.model_dump_json(indent=2) if as_json else words, flush=True)
        if examples and marks.is_someone_elses(target, marks.CONTACT_SHEET):
            log.warning("Warning: %s is not a contact sheet, so none was drawn; name another --sheet", sheet)
        elif examples:
            draw_sheet(current, examples, target)
            print(f"\nThe contact sheet is {sheet}", file=sys.stderr if as_json else sys.stdout, flush=True)
    if not (report.is_sealed or report.files_to_analyze):
        enforce_limits(report.dataset, current.spec.data, where="--json lists all")
    if report.refusal:
        raise UserError(report.refusal)


def on_usual_nodes(spec: Spec, work: Callable[[Spec], T]) -> T:
    """Only the cluster knows a node's GPUs. Most have 8, and a job that cannot use so many is for fewer."""
    if spec.compute.gpus_per_node is not None:
        return work(spec)
    try:
        return work(with_gpus(spec, 8))
    except CannotShareError:
        share = (spec.train.global_batch_size or 0) // (spec.train.micro_batch_size * spec.compute.nodes)
        return work(with_gpus(spec, math.gcd(share, 8)))
