"""The command that renders prompts."""

import re
from pathlib import Path
from typing import Annotated

import typer

from vft import client
from vft.cli.options import Base, Denoiser, Endpoint, Namespace
from vft.common.errors import UserError, explaining_os_errors
from vft.common.text import NotTextError, is_comment, text_of
from vft.spec.rendering import SamplerName

_ADAPTER_SETTING = re.compile(r",\s*(strength|expert)=")


def sample(
    source: Annotated[
        str,
        typer.Argument(
            help="A folder that `vft fetch` or `vft merge` filled, or a run: its name, job file, URL or path."
        ),
    ],
    prompts: Annotated[list[str] | None, typer.Argument(help="What to render, each in quotes.")] = None,
    prompt_file: Annotated[Path | None, typer.Option(help="A text file with a prompt on each line.")] = None,
    step: Annotated[str | None, typer.Option(help="Which export of a run, as for `vft fetch`.")] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", help="Default: sample.mp4 or sample.png. Several are named after it."),
    ] = None,
    image: Annotated[str | None, typer.Option(help="The first frame, or the picture to edit.")] = None,
    last_image: Annotated[str | None, typer.Option(help="The last frame.")] = None,
    control_video: Annotated[str | None, typer.Option(help="For control-to-video.")] = None,
    control_mask: Annotated[str | None, typer.Option(help="White where that is generated anew.")] = None,
    reference: Annotated[
        list[str] | None, typer.Option(help="A reference picture. Repeat it for more.")
    ] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Decides the noise. Repeatable. Default: 0.")] = None,
    frames: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    height: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    width: Annotated[int | None, typer.Option(help="Default: as trained.")] = None,
    strength: Annotated[
        list[float] | None, typer.Option(help="Of the trained LoRA. Repeatable. Default: 1, as trained.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Denoising steps. Default: the pipeline's.")] = None,
    guidance_scale: Annotated[float | None, typer.Option(help="1 is none. Default: the pipeline's.")] = None,
    negative_prompt: Annotated[str | None, typer.Option(help="What guidance steers away from.")] = None,
    adapter: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LORA[,strength=1][,expert=highNoise]",
            help="Another LoRA to apply, such as a speed LoRA. Repeatable.",
        ),
    ] = None,
    shift: Annotated[float | None, typer.Option(help="Shifts evenly spaced noise levels.")] = None,
    sigmas: Annotated[
        str | None, typer.Option(metavar="1,0.9,...", help="Each step's noise level, in place of a shift.")
    ] = None,
    sampler: Annotated[SamplerName | None, typer.Option(help="Default: the model's own.")] = None,
    base: Base = None,
    denoiser: Denoiser = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Render prompts, each at every seed and strength, as a run renders its validation samples.

    It loads the stock diffusers pipeline once, on a GPU if there is one, and prints each file that it writes.
    """
    texts = [*(prompts or []), *(_lines_of(prompt_file) if prompt_file else [])]
    shared = {"image": image, "lastImage": last_image, "frames": frames, "height": height, "width": width} | {
        "controlVideo": control_video,
        "controlMask": control_mask,
        "references": reference or None,
    }
    rendering = (
        {"seeds": seed or None, "strengths": strength or None, "steps": steps}
        | {"guidanceScale": guidance_scale, "negativePrompt": negative_prompt}
        | {"adapters": list(map(_stacked_lora, adapter or [])) or None, "shift": shift, "sampler": sampler}
        | {"sigmas": None if sigmas is None else sigmas.replace(",", " ").split()}
    )
    client.sample(
        source,
        [{"text": text, **shared} for text in texts],
        rendering=rendering,
        step=step,
        file=file,
        base=base,
        denoiser=denoiser,
        namespace=namespace,
        endpoint=endpoint,
        on_written=typer.echo,
    )


def _lines_of(file: Path) -> list[str]:
    """The prompts in a file. Blank lines and comments are left out."""
    try:
        with explaining_os_errors(f"cannot read {file}"):
            text = text_of(file.expanduser().read_bytes())
    except NotTextError as error:
        raise UserError(f"{file} {error}") from error
    lines = (line.lstrip("\ufeff").strip() for line in re.split(r"[\r\n]", text))
    if prompts := [line for line in lines if line and not is_comment(line)]:
        return prompts
    raise UserError(f"{file} has no prompt; write one on each line")


def _stacked_lora(option: str) -> dict[str, str]:
    """The fields of one of `rendering.adapters`. Any other comma belongs to the file's name."""
    source, *settings = _ADAPTER_SETTING.split(option)
    return {"source": source} | dict(zip(settings[::2], settings[1::2], strict=True))
