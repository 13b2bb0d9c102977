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
    """The text to render. `data.triggerWord` replaces `[trigger]` in the text, and is not added otherwise."""
    image: Location | None = None
    """The `s3://` URL or path of the sample's first frame, or of the one picture to edit. Leave it unset for
    a task that starts from no picture."""
    last_image: Location | None = None
    """The `s3://` URL or path of the sample's last frame, for the task `firstLastFrameToVideo`. Leave it
    unset for a task that takes no last frame."""
    video: Location | None = None
    """The `s3://` URL or path of the video that `videoExtension` continues, or that `videoInpainting` paints
    in. Leave it unset for other tasks."""
    control_video: Location | None = None
    """The `s3://` URL or path of the control video for `controlToVideo`, or of the reference video for
    `videoToVideo`. Leave it unset for other tasks."""
    control_mask: Location | None = None
    """The `s3://` URL or path of a mask, as a picture or a video, that is white where the given video is
    generated anew. If unset, the sample has no mask."""
    references: Annotated[list[Location], Field(min_length=1, max_length=8)] | None = None
    """The `s3://` URLs or paths of reference pictures, for `imageEdit` or `controlToVideo`. Leave it unset
    for other tasks."""
    seed: Seed | None = None
    """The seed of this prompt's noise, which is the same at every validation. If unset, the prompt is
    rendered with each of `validation.rendering.seeds`."""
    frames: Count | None = None
    """The sample's length, in frames. If unset, the sample has the length of the run's first bucket."""
    height: Count | None = None
    """The sample's height, in pixels. If unset, the sample has the height of the run's first bucket."""
    width: Count | None = None
    """The sample's width, in pixels. If unset, the sample has the width of the run's first bucket."""
    strength: Strength | None = None
    """The factor by which the trained LoRA is multiplied for this prompt, where 1 is as trained. If unset,
    the prompt is rendered at each of `validation.rendering.strengths`."""

    def bucket(self, usual: Bucket) -> Bucket:
        return usual.but(**self.model_dump(include={"frames", "height", "width"}, exclude_none=True))


class StackedLora(Section):
    source: Location
    """The location of the LoRA to render with: a safetensors file, a folder that has one, or another run's
    export."""
    strength: Strength = 1
    """The factor by which this LoRA is multiplied while rendering. A prompt's own `strength` does not affect
    it. The default is 1."""
    expert: Literal["highNoise", "lowNoise"] | None = None
    """The one expert of Wan 2.2 A14B to which this LoRA is applied. If unset, `source` must have a LoRA for
    each expert."""


class Rendering(Section):
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=16)] | None = None
    """The seeds with which each prompt is rendered, unless the prompt has its own `seed`. If unset, the one
    seed is 0."""
    strengths: Annotated[list[Strength], Field(min_length=1, max_length=8)] | None = None
    """The LoRA strengths at which each prompt is rendered, unless the prompt has its own `strength`. If
    unset, the one strength is 1."""
    steps: Annotated[StrictInt, Field(ge=1, le=1000)] | None = None
    """The number of denoising steps for each sample. If unset, the model's usual number is used."""
    guidance_scale: Annotated[float, Field(ge=1, le=100)] | None = None
    """The scale of classifier-free guidance for the samples, where 1 turns guidance off. If unset, the
    model's usual scale is used."""
    negative_prompt: Annotated[str, Field(max_length=4096)] | None = None
    """The text that guidance steers the samples away from. If unset, the pipeline's own default applies."""
    adapters: Annotated[list[StackedLora], Field(min_length=1, max_length=8)] | None = None
    """Other LoRAs that are applied only while rendering, such as a speed LoRA. The base model's samples get
    them too. If unset, none is applied."""
    shift: Annotated[float, Field(ge=0.1, le=100)] | None = None
    """Spaces the samples' noise levels evenly and then shifts them by this factor, as ComfyUI's `simple`
    schedule does. If unset, the model's usual noise levels are used."""
    sigmas: Annotated[list[Share], Field(min_length=1, max_length=100)] | None = None
    """The noise level at which each denoising step starts, from 1 down, in place of `steps` and `shift`. If
    unset, those two fields decide the levels."""
    sampler: SamplerName | None = None
    """The sampler that takes a sample from one noise level to the next. If unset, it is `euler` when `sigmas`
    is set, and otherwise the model's own."""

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
