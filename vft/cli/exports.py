"""The commands that download a run's weights, and those that use them."""

import json
from pathlib import Path
from typing import Annotated

import typer

from vft import client
from vft.cli.options import AsJson, Base, Denoiser, Endpoint, Namespace, Run
from vft.common.formatting import printable
from vft.spec.model import Expert


def fetch(
    name: Run,
    folder: Annotated[Path, typer.Argument(help="Where to put the weights.")],
    step: Annotated[
        str | None,
        typer.Option(
            help="final, a step, or best by held-out loss. Default: final, or best if it stopped early."
        ),
    ] = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
    as_json: AsJson = False,
) -> None:
    """Download a run's weights and verify them.

    The same command continues a download that broke off. Once the resource is gone, name the output's URL.
    """
    run = client.open_run(name, namespace=namespace, endpoint=endpoint)
    export = run.fetch(folder, step=step, show_progress=True)
    files = list(map(str, export.files))
    found = {"step": export.step, "heldOutLoss": export.held_out_loss, "files": files}
    typer.echo(json.dumps(found) if as_json else "\n".join([f"Step {export.step}:", *map(printable, files)]))


def merge(
    lora: Annotated[Path, typer.Argument(help="An export's folder, or a LoRA's safetensors file.")],
    folder: Annotated[Path, typer.Argument(help="Where to put the merged denoiser's folder.")],
    base: Base = None,
    denoiser: Denoiser = None,
    expert: Annotated[Expert | None, typer.Option(help="For Wan 2.2 A14B. Default: the export's.")] = None,
    strength: Annotated[float, typer.Option(help="1 is the strength that it was trained at.")] = 1,
    endpoint: Endpoint = None,
) -> None:
    """Add a LoRA to the weights of its base model's denoiser."""
    merged = client.merge(
        lora, folder, base=base, denoiser=denoiser, expert=expert, strength=strength, endpoint=endpoint
    )
    for model in merged:
        typer.echo(f"Load it with {model.class_name}.from_pretrained({str(model.folder)!r})")
