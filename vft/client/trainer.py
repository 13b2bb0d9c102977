"""The functions that open models on this machine. Only this module of `vft` imports the trainer.

Each function first checks what it can without torch, and then imports its command. While it runs it may
change the process's environment and working directory, so only one thread may be in them at a time.
"""

import contextlib
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from pydantic import ValidationError

from vft.client.arguments import local_path, plain
from vft.client.job import Job, JobLike, as_job
from vft.common import pod_environment, scratch
from vft.common.errors import ExplainedError, UserError, describe
from vft.launch.job_template import Suggestion
from vft.launch.local import require_trainer
from vft.protocol.chart_values import pool_of
from vft.spec import Spec
from vft.spec.model import Expert, Prompt, Rendering

if TYPE_CHECKING:
    from vft_trainer.commands.check import CheckResult
    from vft_trainer.commands.doctor import Diagnosis
    from vft_trainer.commands.doctor_checks.check import Check
    from vft_trainer.commands.merge import MergedModel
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
    fail its scan still gives a result, whose `refusal` says why.
    """
    if price is not None and not 0 <= price < math.inf:
        raise UserError(f"the price is {price:g}, and must be what a GPU-hour costs, such as 2.5")
    job = as_job(job)
    spec, currency = job.spec, None
    if values:
        pool = pool_of(spec, local_path(values))
        spec = pool.place(spec)
        if pool.price:
            price, currency = pool.price.per_gpu_hour if price is None else price, pool.price.currency
    with _trainer_loaded():
        from vft_trainer.commands import check as command

        return command.run(
            _seen_at(endpoint, spec),
            job.folder,
            sheet=local_path(sheet) if sheet else None,
            measured=measured,
            price=price,
            currency=currency,
        )


def prepare(job: JobLike, file: Path | str, *, endpoint: str | None = None) -> "PreparedTables":
    """Writes a job's windows, with their captions and measures, as a CSV table for each of its sets."""
    file = local_path(file)
    if file.suffix.lower() != ".csv":
        raise UserError(f"{file} must end in .csv")
    if file.exists():
        raise UserError(f"{file} exists, and may have your edits; name another file")
    job = as_job(job)
    with _trainer_loaded():
        from vft_trainer.commands import prepare as command

        return command.run(_seen_at(endpoint, job.spec), job.folder, file.absolute())


def sample(
    export: Path | str,
    prompt: str | Mapping[str, Any],
    *,
    rendering: Mapping[str, Any] | None = None,
    file: Path | str | None = None,
    base: str | None = None,
    denoiser: str | None = None,
    endpoint: str | None = None,
) -> Path:
    """Renders a prompt with a fetched export, and gives the file that it wrote.

    The prompt is its text, or has the fields of one of `validation.prompts`. `rendering` has those of
    `validation.rendering`.
    """
    with _explained():
        fields = {"text": prompt} if isinstance(prompt, str) else prompt
        valid_prompt = Prompt.model_validate(plain(fields, "prompt"))
        valid_rendering = Rendering.model_validate(plain(rendering or {}, "rendering"))
    with _trainer_loaded():
        from vft_trainer.commands import sample as command

        target = local_path(file) if file else None
        return command.run(
            local_path(export), valid_prompt, valid_rendering, target, base, endpoint, denoiser
        )


def merge(
    lora: Path | str,
    folder: Path | str,
    *,
    base: str | None = None,
    denoiser: str | None = None,
    expert: Expert | None = None,
    strength: float = 1,
    endpoint: str | None = None,
) -> "list[MergedModel]":
    """Adds a LoRA to the weights of its base model, and gives each component that it wrote below `folder`."""
    if not math.isfinite(strength):
        raise UserError(f"the strength is {strength}, and must be a number, such as 1")
    if expert not in (None, *get_args(Expert)):
        raise UserError(f"the expert is {expert!r}, and must be one of {', '.join(get_args(Expert))}")
    lora, folder = local_path(lora), local_path(folder)
    with _trainer_loaded():
        from vft_trainer.commands import merge as command

        return command.run(lora, folder, base, expert, strength, endpoint, denoiser)


def suggest(job: Job) -> Suggestion:
    """The resolution and the lengths that suit a job's model and some of its clips."""
    with _trainer_loaded():
        from vft_trainer.commands import suggest as command

        return command.run(job.spec)


def write_demo(folder: Path) -> Path:
    """Makes the demo's toy model and clips, unless the folder has them, and gives its job file."""
    with _trainer_loaded():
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
    with _trainer_loaded():
        from vft_trainer.commands import doctor as command
        from vft_trainer.commands.doctor_checks.nodes import Nodes

        nodes = Nodes.model_validate(fabric) if fabric else None
        spec = _seen_at(endpoint, job.spec) if job else None
        return command.run(spec, job.folder if job else Path(), gpus, nodes, on_check)


def _seen_at(endpoint: str | None, spec: Spec) -> Spec:
    return spec.but(storage=spec.storage.but(endpoint=endpoint or spec.storage.endpoint))


@contextlib.contextmanager
def _trainer_loaded() -> Iterator[None]:
    """Imports the trainer's libraries, with the settings that they read from the environment as they start.

    The environment is put back afterwards, so that a run which the caller starts next does not inherit it.
    """
    require_trainer()
    from vft_trainer.supervisor.environment import with_library_defaults

    before = dict(os.environ)
    ours = with_library_defaults(pod_environment.cpu_count()) | {"DS_ACCELERATOR": "cpu"}
    os.environ.update(ours)
    try:
        with _explained():
            from vft_trainer.runtime.library_logging import hide_progress_bars

            hide_progress_bars()
            yield
    finally:
        for name in ours.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Turns an invalid argument and a full scratch disk into errors of one sentence."""
    try:
        yield
    except ValidationError as error:
        raise UserError(describe(error)) from error
    except ExplainedError:
        raise
    except Exception as error:
        if scratch.is_full(error):
            raise UserError(scratch.full_message(tempfile.gettempdir())) from error
        raise
