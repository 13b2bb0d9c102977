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
    bool,
    typer.Option("--named", help="Name a LoRA's files after the run and the step, as in harbour-step-200."),
]
_FileName = Annotated[str | None, typer.Option("--name", help="Give a LoRA's files this name.")]
_ExpertOption = Annotated[
    Expert | None,
    typer.Option(
        help="The expert of Wan 2.2 A14B that the LoRA is for. Default: the expert that the export names."
    ),
]


def fetch(
    name: Run,
    folder: Annotated[Path, typer.Argument(help="The folder to download the weights into.")],
    step: Annotated[
        str | None,
        typer.Option(
            help="Which export to download: a step's number, final, best (the lowest held-out loss) or"
            " recommended (by the samples' scores). Default: final, or best if the run stopped early."
        ),
    ] = None,
    named: _Named = False,
    file_name: _FileName = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Download a run's weights, and verify them.

    For a sweep, the weights are those of its best trial so far. Repeat the command to continue a download
    that broke off. If the resource has been deleted, name the output's URL.
    """
    run = client.open_run(name, namespace=namespace, endpoint=endpoint)
    export = run.fetch(folder, step=step, named=named, name=file_name, show_progress=True)
    files = list(map(str, export.files))
    found = {"step": export.step, "heldOutLoss": export.held_out_loss, "files": files}
    typer.echo(json.dumps(found) if as_json else "\n".join([f"Step {export.step}:", *map(printable, files)]))


def merge(
    lora: Annotated[
        Path, typer.Argument(help="The LoRA to merge: an export's folder, or a safetensors file.")
    ],
    folder: Annotated[
        Path, typer.Argument(help="The folder in which the merged denoiser's own folder is written.")
    ],
    base: Base = None,
    denoiser: Denoiser = None,
    expert: _ExpertOption = None,
    strength: Annotated[
        float, typer.Option(help="The factor by which the LoRA is multiplied, where 1 is as trained.")
    ] = 1,
    endpoint: Endpoint = None,
) -> None:
    """Add a LoRA to its base model's weights."""
    merged = client.merge(
        lora, folder, base=base, denoiser=denoiser, expert=expert, strength=strength, endpoint=endpoint
    )
    for model in merged:
        typer.echo(f"Load it with {model.class_name}.from_pretrained({str(model.folder)!r})")


def convert(
    loras: Annotated[
        list[Path],
        typer.Argument(help="The LoRAs to convert or join, each an export's folder or a safetensors file."),
    ],
    folder: Annotated[Path, typer.Argument(help="A new or empty folder for the result.")],
    strength: Annotated[
        list[float] | None,
        typer.Option(
            help="The factor by which a LoRA is multiplied. Give it once for each LoRA, in their order."
            " Default: 1."
        ),
    ] = None,
    rank: Annotated[
        int | None,
        typer.Option(help="The highest rank that the result may have. Default: the sum of the LoRAs' ranks."),
    ] = None,
    precision: Annotated[Precision, typer.Option(help="The precision of the result's tensors.")] = "fp32",
    file_name: _FileName = None,
    base: Annotated[
        str | None,
        typer.Option(
            help="The model that the LoRAs are for: a Hub id, a URL or a folder. Default: the first"
            " export's base model."
        ),
    ] = None,
    expert: _ExpertOption = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Shrink a LoRA, or join several into one.

    The command lowers the rank or the precision, and prints the relative error that this causes in the
    weights.
    """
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
        str,
        typer.Argument(
            help="What to publish: a run's name, job file or output, or an export's folder on this machine."
        ),
    ],
    repository: Annotated[str, typer.Argument(help="The repository on the Hub, as owner/name.")],
    step: Annotated[
        str | None,
        typer.Option(
            help="Which export to publish: a step's number, final, best or recommended. Default: the"
            " recommended step, or else the step that `vft fetch` gives."
        ),
    ] = None,
    public: Annotated[
        bool,
        typer.Option(
            "--public", help="Publish to a public repository, from which anyone can download the model."
        ),
    ] = False,
    samples: Annotated[
        bool | None,
        typer.Option(
            "--samples/--no-samples",
            help="Whether the run's samples are published too. Default: yes, but with --public only the"
            " samples that are known not to show the footage. A sample that was found to be a copy is"
            " never published.",
            show_default=False,
        ),
    ] = None,
    named: _Named = False,
    file_name: _FileName = None,
    license: Annotated[
        str | None,
        typer.Option(
            help="The licence for the model card, by its id on the Hub, such as apache-2.0. Default: the one"
            " that you last published to this repository."
        ),
    ] = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Upload weights to the Hugging Face Hub.

    The weights get a model card, and the repository is private unless you give --public. The token comes from
    HF_TOKEN or from `hf auth login`. None of the store's addresses is uploaded.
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
