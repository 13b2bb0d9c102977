"""The command that renders prompts."""

from pathlib import Path
from typing import Annotated

import typer

from vft import client
from vft.cli.options import Base, Denoiser, Endpoint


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
