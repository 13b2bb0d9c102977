"""The commands that download a run's weights, and those that use them."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic.alias_generators import to_camel

from vft import client
from vft.cli.options import AsJson, Base, Denoiser, Endpoint, Namespace, Run
from vft.common.formatting import counted, printable
from vft.spec import Precision
from vft.spec.model import Expert

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Named = Annotated[
    bool, typer.Option("--named", help="Call a LoRA's files after the run and the step, as harbour-step-200.")
]
_FileName = Annotated[str | None, typer.Option("--name", help="Call a LoRA's files by this name.")]
_ExpertOption = Annotated[Expert | None, typer.Option(help="For Wan 2.2 A14B. Default: the export's.")]


def fetch(
    name: Run,
    folder: Annotated[Path, typer.Argument(help="Where to put the weights.")],
    step: Annotated[
        str | None,
        typer.Option(
            help="final, a step, recommended by the verdict, or best by held-out loss."
            " Default: final, or best if it stopped early."
        ),
    ] = None,
    named: _Named = False,
    file_name: _FileName = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Download a run's weights, or those of a sweep's best trial so far, and verify them.

    The same command continues a download that broke off. Once the resource is gone, name the output's URL.
    """
    run = client.open_run(name, namespace=namespace, endpoint=endpoint)
    export = run.fetch(folder, step=step, named=named, name=file_name, show_progress=True)
    files = list(map(str, export.files))
    found = {"step": export.step, "heldOutLoss": export.held_out_loss, "files": files}
    typer.echo(json.dumps(found) if as_json else "\n".join([f"Step {export.step}:", *map(printable, files)]))


def merge(
    lora: Annotated[Path, typer.Argument(help="An export's folder, or a LoRA's safetensors file.")],
    folder: Annotated[Path, typer.Argument(help="Where to put the merged denoiser's folder.")],
    base: Base = None,
    denoiser: Denoiser = None,
    expert: _ExpertOption = None,
    strength: Annotated[float, typer.Option(help="1 is the strength that it was trained at.")] = 1,
    endpoint: Endpoint = None,
) -> None:
    """Add a LoRA to the weights of its base model's denoiser."""
    merged = client.merge(
        lora, folder, base=base, denoiser=denoiser, expert=expert, strength=strength, endpoint=endpoint
    )
    for model in merged:
        typer.echo(f"Load it with {model.class_name}.from_pretrained({str(model.folder)!r})")


def convert(
    loras: Annotated[list[Path], typer.Argument(help="Exports' folders, or LoRAs' safetensors files.")],
    folder: Annotated[Path, typer.Argument(help="A new folder for the result.")],
    strength: Annotated[
        list[float] | None, typer.Option(help="Once for each LoRA, in their order. Default: 1.")
    ] = None,
    rank: Annotated[int | None, typer.Option(help="The most that the result may have.")] = None,
    precision: Annotated[Precision, typer.Option(help="Of the result's tensors.")] = "fp32",
    file_name: _FileName = None,
    base: Annotated[
        str | None, typer.Option(help="A Hub id, URL or folder. Default: the first export's.")
    ] = None,
    expert: _ExpertOption = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Lower a LoRA's rank or precision, or join several, and say how large the error is."""
    result = client.convert(
        loras,
        folder,
        strengths=strength or None,
        rank=rank,
        precision=precision,
        name=file_name,
        base=base,
        expert=expert,
        endpoint=endpoint,
    )
    if as_json:
        typer.echo(_as_json(result))
        return
    typer.echo(f"Rank {result.rank} in {precision}, with a relative error of {result.error:.2%}:")
    for part in result.components:
        typer.echo(
            f"  {part.component}: {part.error:.2%}, and at most {part.worst_error:.2%}, in {part.worst_layer}"
        )
    typer.echo("\n".join(printable(str(file)) for file in result.files))


def publish(
    source: Annotated[
        str, typer.Argument(help="A run's name, job file or output, or an export's folder on this machine.")
    ],
    repository: Annotated[str, typer.Argument(help="The model on the Hub, as owner/name.")],
    step: Annotated[
        str | None,
        typer.Option(help="As for fetch. Default: the recommended step, or else the one that fetch gives."),
    ] = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone see and download it.")] = False,
    samples: Annotated[
        bool | None,
        typer.Option(
            "--samples/--no-samples",
            help="Default: all, but with --public only those that are known not to show the footage.",
            show_default=False,
        ),
    ] = None,
    named: _Named = False,
    file_name: _FileName = None,
    license: Annotated[str | None, typer.Option(help="The Hub's id for it, such as apache-2.0.")] = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Upload weights and their model card to the Hugging Face Hub, privately unless told otherwise.

    The token is HF_TOKEN, or that of `hf auth login`. None of the store's addresses is uploaded.
    """
    result = client.publish(
        source,
        repository,
        step=step,
        public=public,
        samples=samples,
        named=named,
        name=file_name,
        license=license,
        namespace=namespace,
        endpoint=endpoint,
        show_progress=True,
    )
    if as_json:
        typer.echo(_as_json(result))
        return
    lines = [f"Step {result.step}, {result.choice}:"] if result.step else []
    lines += map(printable, result.files)
    if result.withheld_samples and samples is None:
        lines.append(
            f"Left out {counted(result.withheld_samples, 'sample')} that may show the footage or your own"
            " pictures; --samples includes them"
        )
    lines.append(f"Published {'for anyone' if result.is_public else 'privately'} at {result.url}")
    typer.echo("\n".join(lines))


def _as_json(result: "DataclassInstance") -> str:
    fields = asdict(result, dict_factory=lambda pairs: {to_camel(name): value for name, value in pairs})
    return json.dumps(fields, default=str)
