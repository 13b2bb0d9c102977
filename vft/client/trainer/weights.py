"""Makes other weights from an export, and publishes one."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from vft.client.arguments import local_path
from vft.client.job import JobLike
from vft.client.run_handle import RunHandle, open_run
from vft.client.trainer.loading import trainer_loaded
from vft.common.errors import UserError, explaining_os_errors
from vft.common.formatting import counted
from vft.runs import paths
from vft.runs.export_names import check_name
from vft.runs.fetch import run_or_best_trial
from vft.runs.manifests import MERGE_MANIFEST
from vft.spec import Precision
from vft.spec.model import Expert
from vft.store import Store

if TYPE_CHECKING:
    from vft_trainer.commands.convert import Conversion
    from vft_trainer.commands.merge import MergedModel
    from vft_trainer.commands.publish import Publication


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
    _check_strength(strength)
    _check_choice("expert", expert, Expert)
    lora, folder = local_path(lora), local_path(folder)
    with trainer_loaded():
        from vft_trainer.commands import merge as command

        return command.run(lora, folder, base, expert, strength, endpoint, denoiser)


def convert(
    loras: Path | str | Sequence[Path | str],
    folder: Path | str,
    *,
    strengths: Sequence[float] | None = None,
    rank: int | None = None,
    precision: Precision = "fp32",
    name: str | None = None,
    base: str | None = None,
    expert: Expert | None = None,
    endpoint: str | None = None,
) -> "Conversion":
    """Writes the sum of these LoRAs as an export, of at most this rank, and gives its relative error.

    `strengths` has one for each LoRA. `folder` must be new or empty. With a `name`, files are called by it.
    """
    given = [local_path(lora) for lora in ([loras] if isinstance(loras, str | Path) else loras)]
    strengths = [1] * len(given) if strengths is None else strengths
    if not given:
        raise UserError("name at least one LoRA, and then the folder for the result")
    if len(strengths) != len(given):
        counts = f"{counted(len(strengths), 'strength')} for {counted(len(given), 'LoRA')}"
        raise UserError(f"got {counts}; give one for each, in their order, or none")
    for strength in strengths:
        _check_strength(strength)
    if rank is not None and not (str(rank).isdecimal() and rank > 0):
        raise UserError(f"the rank is {rank!r}, and must be a whole number from 1")
    _check_choice("precision", precision, Precision)
    _check_choice("expert", expert, Expert)
    if name is not None:
        check_name(name)
    folder = _new_folder(local_path(folder))
    with trainer_loaded():
        from vft_trainer.commands import convert as command

        return command.run(
            list(zip(given, map(float, strengths), strict=True)),
            folder,
            rank=rank and int(rank),
            precision=precision,
            name=name,
            base=base,
            expert=expert,
            endpoint=endpoint,
        )


def publish(
    source: RunHandle | JobLike,
    repository: str,
    *,
    step: int | str | None = None,
    public: bool = False,
    samples: bool | None = None,
    named: bool = False,
    name: str | None = None,
    license: str | None = None,
    namespace: str | None = None,
    endpoint: str | None = None,
    show_progress: bool = False,
) -> "Publication":
    """Uploads a run's export, or an export's folder, to a repository on the Hub, which is private by default.

    `step`, `named` and `name` are as in a fetch, but the default step is the one that the verdict recommends.
    If `samples` is None, a public repository gets only those that are known not to show the footage.
    """
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise UserError(f"the repository is {repository!r}, and must be owner/name, as in studio/harbour")
    if not isinstance(public, bool):  # The text "false" must not publish a model to the world.
        raise UserError(f"public is {public!r}, and must be True or False")
    if name is not None:
        check_name(name)
    place: Store | Path
    if isinstance(source, str | Path) and (folder := _export_folder(source)):
        if step is not None:
            raise UserError(f"{folder} is one export, so there is no step to choose; name its run instead")
        place = folder
    else:
        run = (
            source
            if isinstance(source, RunHandle)
            else open_run(source, namespace=namespace, endpoint=endpoint)
        )
        place, _, _ = run_or_best_trial(run.output)
    with trainer_loaded():
        from vft_trainer.commands import publish as command

        return command.run(
            place,
            repository,
            step=None if step is None else str(step),
            public=public,
            samples=samples,
            named=named,
            name=name,
            license=license,
            show_progress=show_progress,
        )


def _export_folder(source: Path | str) -> Path | None:
    """The folder of that name, if it has an export's manifest. Anything else is taken for a run."""
    if str(source).startswith("s3:/"):
        return None
    folder = local_path(source)
    with explaining_os_errors(f"cannot read {folder}"):
        if any(folder.glob(f"*/{MERGE_MANIFEST}")):
            raise UserError(f"{folder} has merged weights, and no export; publish the LoRA that was merged")
        is_export = (folder / paths.MANIFEST).is_file() and not (folder / paths.RUN).exists()
    return folder if is_export else None


def _new_folder(folder: Path) -> Path:
    if folder.suffix.lower() == ".safetensors":
        raise UserError(f"the result is a folder with several files, and {folder} is a file's name")
    with explaining_os_errors(f"cannot write to {folder}"):
        if folder.exists() and (not folder.is_dir() or any(not path.is_dir() for path in folder.rglob("*"))):
            raise UserError(f"{folder} exists, and is no empty folder; name a new one for the result")
    return folder


def _check_strength(strength: float) -> None:
    if not math.isfinite(strength):
        raise UserError(f"the strength is {strength}, and must be a number, such as 1")


def _check_choice(argument: str, value: str | None, choices: object) -> None:
    if value not in (None, *get_args(choices)):
        raise UserError(f"the {argument} is {value!r}, and must be one of {', '.join(get_args(choices))}")
