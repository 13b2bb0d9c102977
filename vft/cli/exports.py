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


def sample(
    export: Annotated[Path, typer.Argument(help="An export's folder, as `vft fetch` leaves it.")],
    prompt: Annotated[str, typer.Argument(help="What to render.")],
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="Default: sample.mp4 or sample.png.")
    ] = None,
    image: Annotated[str | None, typer.Option(help="The first frame, or the picture to edit.")] = None,
    last_image: Annotated[str | None, typer.Option(help="The last frame.")] = None,
    control_video: Annotated[str | None, typer.Option(help="For control-to-video.")] = None,
    control_mask: Annotated[str | None, typer.Option(help="White where that is generated anew.")] = None,
    reference: Annotated[
        list[str] | None, typer.Option(help="A reference picture. Repeat it for more.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Decides the noise.")] = 0,
    frames: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    height: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    width: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    strength: Annotated[float | None, typer.Option(help="Of a LoRA. Default: 1, as trained.")] = None,
    steps: Annotated[int | None, typer.Option(help="Denoising steps. Default: the pipeline's.")] = None,
    guidance_scale: Annotated[float | None, typer.Option(help="1 is none. Default: the pipeline's.")] = None,
    negative_prompt: Annotated[str | None, typer.Option(help="What guidance steers away from.")] = None,
    base: Base = None,
    denoiser: Denoiser = None,
    endpoint: Endpoint = None,
) -> None:
    """Render a prompt with an export, as a run renders its validation samples.

    It uses the stock diffusers pipeline, on a GPU if there is one.
    """
    fields = (
        {"text": prompt, "image": image, "lastImage": last_image, "seed": seed}
        | {"frames": frames, "height": height, "width": width, "strength": strength}
        | {"controlVideo": control_video, "controlMask": control_mask, "references": reference or None}
    )
    rendering = {"steps": steps, "guidanceScale": guidance_scale, "negativePrompt": negative_prompt}
    written = client.sample(
        export, fields, rendering=rendering, file=file, base=base, denoiser=denoiser, endpoint=endpoint
    )
    typer.echo(written)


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
