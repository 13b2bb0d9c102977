"""The fields of `validation` that say which samples are rendered, and how."""

from collections.abc import Iterable
from typing import Annotated, Literal, TypeVar

from pydantic import Field, StrictInt

from vft.spec.data import Bucket
from vft.spec.section import Section
from vft.spec.values import Count, Location, Seed, Share

Strength = Annotated[float, Field(ge=-10, le=10)]
SamplerName = Literal["euler", "unipc", "lcm"]
Value = TypeVar("Value")


class Prompt(Section):
    text: Annotated[str, Field(min_length=1, max_length=4096)]
    """What to render. `data.triggerWord` replaces `[trigger]` in it, and is not added otherwise."""
    image: Location | None = None
    """The first frame, or the one picture to edit: an `s3://` URL or a path."""
    last_image: Location | None = None
    """The URL or path of the last frame, for `firstLastFrameToVideo`."""
    video: Location | None = None
    """The URL or path of the video whose end `videoExtension` continues, or that `videoInpainting` paints
    in."""
    control_video: Location | None = None
    """The URL or path of the control video for `controlToVideo`, or of the reference for `videoToVideo`."""
    control_mask: Location | None = None
    """The URL or path of a picture or video that is white where the given video is generated anew."""
    references: Annotated[list[Location], Field(min_length=1, max_length=8)] | None = None
    """The URLs or paths of reference pictures, for `imageEdit` or `controlToVideo`."""
    seed: Seed | None = None
    """Decides the noise, which is the same at every step. If unset, each of `rendering.seeds` is used."""
    frames: Count | None = None
    """The sample's length; the first bucket's if unset."""
    height: Count | None = None
    """The sample's height in pixels; the first bucket's if unset."""
    width: Count | None = None
    """The sample's width in pixels; the first bucket's if unset."""
    strength: Strength | None = None
    """Multiplies the LoRA, which was trained at 1. If unset, each of `rendering.strengths` is used."""

    def bucket(self, usual: Bucket) -> Bucket:
        return usual.but(**self.model_dump(include={"frames", "height", "width"}, exclude_none=True))


class StackedLora(Section):
    source: Location
    """A safetensors file, a folder that has one, or another run's export."""
    strength: Strength = 1
    """Multiplies this LoRA. A prompt's strength does not."""
    expert: Literal["highNoise", "lowNoise"] | None = None
    """The one expert of Wan 2.2 A14B that gets this LoRA. If unset, the source must have a LoRA for each."""


class Rendering(Section):
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=16)] | None = None
    """Each prompt that has no seed of its own is rendered with each of these; with 0 if unset."""
    strengths: Annotated[list[Strength], Field(min_length=1, max_length=8)] | None = None
    """Each prompt that has no strength of its own is rendered at each of these; at 1 if unset."""
    steps: Annotated[StrictInt, Field(ge=1, le=1000)] | None = None
    """Denoising steps; the stock pipeline's if unset."""
    guidance_scale: Annotated[float, Field(ge=1, le=100)] | None = None
    """The strength of guidance, which 1 turns off; the stock pipeline's if unset."""
    negative_prompt: Annotated[str, Field(max_length=4096)] | None = None
    """What guidance steers away from."""
    adapters: Annotated[list[StackedLora], Field(min_length=1, max_length=8)] | None = None
    """Other LoRAs that are applied while rendering, such as a speed LoRA. The base model gets them too."""
    shift: Annotated[float, Field(ge=0.1, le=100)] | None = None
    """Spaces the noise levels evenly and then shifts them by this, as ComfyUI's `simple` schedule does."""
    sigmas: Annotated[list[Share], Field(min_length=1, max_length=100)] | None = None
    """The noise level at which each step starts, from 1 down, in place of `steps` and `shift`."""
    sampler: SamplerName | None = None
    """How a step reaches the next noise level. If unset, `euler` with `sigmas`, and else the model's own."""

    @property
    def pipeline_settings(self) -> "Rendering":
        """The settings that all of a grid's samples share."""
        return self.but(seeds=None, strengths=None)

    def variants(self, prompt: Prompt) -> list[Prompt]:
        """The prompt with each of its seeds at each of its strengths, which are then all set."""
        return [
            prompt.but(seed=seed, strength=float(strength))
            for strength in _own_or_each(prompt.strength, self.strengths or [1])
            for seed in _own_or_each(prompt.seed, self.seeds or [0])
        ]


def _own_or_each(own: Value | None, shared: Iterable[Value]) -> list[Value]:
    return list(dict.fromkeys(shared)) if own is None else [own]
