"""The functions that check, prepare or write a job, and the one that checks a machine."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from vft.client.arguments import local_path
from vft.client.job import Job, JobLike, as_job
from vft.client.trainer.loading import trainer_loaded
from vft.common.errors import UserError
from vft.launch.local_sweep import with_the_sweeps_cache
from vft.launch.locate import starting_at
from vft.protocol.chart_values import pool_of
from vft.runs.sweep_record import find_own_record
from vft.spec import Spec
from vft.store import open_store

if TYPE_CHECKING:
    from vft_trainer.commands.check import CheckResult
    from vft_trainer.commands.doctor import Diagnosis
    from vft_trainer.commands.doctor_checks.check import Check
    from vft_trainer.commands.prepare import PreparedTables


def check(
    job: JobLike,
    *,
    sheet: Path | str | None = None,
    endpoint: str | None = None,
    measured: str | None = None,
    price: float | None = None,
    values: Path | str | None = None,
) -> "CheckResult":
    """Scans a job's clips on the CPU, and estimates its memory, hours and cost.

    It draws a contact sheet if `sheet` names a file. `measured` takes the speeds that `vft doctor` prints,
    `price` that of a GPU-hour, and `values` a file of the chart's values. A dataset on which the run would
    fail its scan still gives a result, whose `refusal` says why. Of a sweep it reports on the first trial,
    and lists all with their hours.
    """
    if price is not None and not 0 <= price < math.inf:
        raise UserError(f"the price is {price:g}, and must be what a GPU-hour costs, such as 2.5")
    job = as_job(job)
    currency = None
    if values and (pool_price := pool_of(job.spec, local_path(values)).price):
        price, currency = pool_price.per_gpu_hour if price is None else price, pool_price.currency

    def placed(spec: Spec) -> Spec:
        return _seen_at(endpoint, pool_of(spec, local_path(values)).place(spec) if values else spec)

    sweep = job.sweep
    specs = (
        [placed(Spec.model_validate(trial.spec)) for trial in sweep.trials] if sweep else [placed(job.spec)]
    )
    specs = [with_the_sweeps_cache(spec) for spec in specs] if sweep else specs
    with trainer_loaded():
        from vft_trainer.commands import check as command
        from vft_trainer.commands import check_sweep

        check_one = partial(command.run, folder=job.folder, measured=measured, price=price, currency=currency)
        drawn = local_path(sheet) if sheet else None
        if not sweep:
            return check_one(specs[0], sheet=drawn)
        storage = starting_at(placed(job.spec).storage, job.folder)
        find_own_record(open_store(storage.output, storage, patient=False), sweep)
        return check_sweep.run(sweep, specs, check_one, sheet=drawn)


def prepare(job: JobLike, file: Path | str, *, endpoint: str | None = None) -> "PreparedTables":
    """Writes a job's windows, with their captions and measures, as a CSV table for each of its sets."""
    file = local_path(file)
    if file.suffix.lower() != ".csv":
        raise UserError(f"{file} must end in .csv")
    if file.exists():
        raise UserError(f"{file} exists, and may have your edits; name another file")
    job = as_job(job)
    with trainer_loaded():
        from vft_trainer.commands import prepare as command

        return command.run(_seen_at(endpoint, job.spec), job.folder, file.absolute())


def write_demo(folder: Path) -> Path:
    """Makes the demo's toy model and clips, unless the folder has them, and gives its job file."""
    with trainer_loaded():
        from vft_trainer.commands import demo as command

        return command.run(folder)


def diagnose(
    job: Job | None,
    *,
    gpus: int | None,
    endpoint: str | None,
    fabric: Mapping[str, object],
    on_check: "Callable[[Check], None]",
) -> "Diagnosis":
    """Checks this machine and any job's store. `fabric` has the options of a check between nodes, if any."""
    with trainer_loaded():
        from vft_trainer.commands import doctor as command
        from vft_trainer.commands.doctor_checks.nodes import Nodes

        nodes = Nodes.model_validate(fabric) if fabric else None
        spec = _seen_at(endpoint, job.spec) if job else None
        return command.run(spec, job.folder if job else Path(), gpus, nodes, on_check)


def _seen_at(endpoint: str | None, spec: Spec) -> Spec:
    return spec.but(storage=spec.storage.but(endpoint=endpoint or spec.storage.endpoint))
