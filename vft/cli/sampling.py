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
            help="The weights to render with: a folder that `vft fetch` or `vft merge` filled, or a run's"
            " name, job file or output."
        ),
    ],
    prompts: Annotated[
        list[str] | None, typer.Argument(help="The prompts to render, each in quotes.")
    ] = None,
    prompt_file: Annotated[Path | None, typer.Option(help="A text file with a prompt on each line.")] = None,
    step: Annotated[
        str | None,
        typer.Option(
            help="Which export of a run to use: a step's number, final, best or recommended. Default: the"
            " step that `vft fetch` gives."
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--file",
            "-f",
            help="The file to write. Several samples get names that start like it. Default: sample.mp4 or"
            " sample.png.",
        ),
    ] = None,
    image: Annotated[
        str | None, typer.Option(help="The sample's first frame, or the picture to edit.")
    ] = None,
    last_image: Annotated[str | None, typer.Option(help="The sample's last frame.")] = None,
    video: Annotated[str | None, typer.Option(help="The video to continue, or to paint in.")] = None,
    control_video: Annotated[
        str | None, typer.Option(help="The control video, or the reference video.")
    ] = None,
    control_mask: Annotated[
        str | None, typer.Option(help="A mask that is white where the given video is generated anew.")
    ] = None,
    reference: Annotated[
        list[str] | None, typer.Option(help="A reference picture. Repeat it for more.")
    ] = None,
    seed: Annotated[
        list[int] | None, typer.Option(help="The seed of the noise. Repeat it for more samples. Default: 0.")
    ] = None,
    frames: Annotated[
        int | None, typer.Option(help="The sample's length in frames. Default: as trained.")
    ] = None,
    height: Annotated[
        int | None, typer.Option(help="The sample's height in pixels. Default: as trained.")
    ] = None,
    width: Annotated[
        int | None, typer.Option(help="The sample's width in pixels. Default: as trained.")
    ] = None,
    strength: Annotated[
        list[float] | None,
        typer.Option(
            help="The strength of the trained LoRA. Repeat it for more samples. Default: 1, as trained."
        ),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="The number of denoising steps. Default: the model's usual number.")
    ] = None,
    guidance_scale: Annotated[
        float | None,
        typer.Option(help="The scale of guidance, where 1 turns it off. Default: the model's usual scale."),
    ] = None,
    negative_prompt: Annotated[
        str | None, typer.Option(help="The text that guidance steers away from.")
    ] = None,
    adapter: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LORA[,strength=1][,expert=highNoise]",
            help="Another LoRA to apply, such as a speed LoRA. Repeat it for more.",
        ),
    ] = None,
    shift: Annotated[
        float | None,
        typer.Option(
            help="Space the noise levels evenly, and shift them by this factor. Default: the model's usual"
            " levels."
        ),
    ] = None,
    sigmas: Annotated[
        str | None,
        typer.Option(
            metavar="1,0.9,...",
            help="The noise level at which each step starts, in place of --steps and --shift.",
        ),
    ] = None,
    sampler: Annotated[
        SamplerName | None,
        typer.Option(help="The sampler to use. Default: euler with --sigmas, and otherwise the model's own."),
    ] = None,
    base: Base = None,
    denoiser: Denoiser = None,
    namespace: Namespace = None,
    endpoint: Endpoint = None,
) -> None:
    """Render prompts with trained weights.

    Each prompt is rendered at every seed and strength, in the way that a run renders its validation samples.
    The command loads the diffusers pipeline once, on a GPU if there is one, and prints each file that it
    writes.
    """
    texts = [*(prompts or []), *(_lines_of(prompt_file) if prompt_file else [])]
    shared = {"image": image, "lastImage": last_image, "frames": frames, "height": height, "width": width} | {
        "video": video,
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
