"""The spec's `data`. The docstrings become `kubectl explain` and docs/spec.md."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, StrictBool, StrictInt

from vft.spec.section import IDENTITY, Rule, Section
from vft.spec.values import Location, Percent, Precision, Share, Text

MOST_REPEATS = 1000
HEAVIEST_WEIGHT = 1000

Quoting = Literal["standard", "none"]

_Frames = Annotated[StrictInt, Field(ge=1, le=4096)]
_Resolution = Annotated[StrictInt, Field(ge=8, le=8192)]


class Bucket(Section):
    frames: _Frames
    """Frames in a training clip."""
    height: Annotated[StrictInt, Field(ge=1, le=8192)]
    """Height in pixels."""
    width: Annotated[StrictInt, Field(ge=1, le=8192)]
    """Width in pixels."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.frames, self.height, self.width

    def __str__(self) -> str:
        return f"{self.frames}x{self.height}x{self.width}"


class Filter(Section):
    column: Text
    """A column of numbers in the table; or where it has none such, a window's `motion`, `sharpness` or
    `brightness`."""
    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""

    def admits(self, value: float) -> bool:
        return (self.min is None or self.min <= value) and (self.max is None or value <= self.max)


class SetSettings(Section):
    """What each set may have for itself."""

    layout: Annotated[Literal["auto", "sidecars", "lists", "table", "webdataset"], IDENTITY] = "auto"
    """How the clips and their captions are found."""
    video_root: Annotated[Location | None, IDENTITY] = None
    """Where the paths in an index start; the index's own folder if unset."""
    strip_prefix: Annotated[Location | None, IDENTITY] = None
    """Removed from the start of the paths in an index, such as a folder on the disk it was written on."""
    quoting: Annotated[Quoting | None, IDENTITY] = None
    """What quotation marks mean in a CSV or TSV: `standard` ones enclose a cell, and with `none` they are
    part of its text. If unset, a table whose cells may be cut or joined for want of one is refused."""
    video_column: Annotated[Text | None, IDENTITY] = None
    """The table's column of paths; found by its name if unset."""
    caption_column: Annotated[Text | None, IDENTITY] = None
    """The column, or the field in a shard's JSON files, that has the captions; found by its name if unset."""
    ignore_columns: Annotated[Annotated[list[Text], Field(max_length=64)] | None, IDENTITY] = None
    """Columns that are not what their names suggest, such as a `weight` in kilograms."""
    filters: Annotated[Annotated[list[Filter], Field(max_length=16)] | None, IDENTITY] = None
    """Only the table's rows, or the windows, that pass all of these are used."""
    segments: Annotated[StrictBool, IDENTITY] = True
    """Whether a table's columns of starts and ends cut its videos."""
    windows: Annotated[Literal["first", "all", "shots", "random"] | None, IDENTITY] = None
    """Which stretches of a longer video are used: its start, all of it, all that lies within one shot, or
    another one in each epoch. If unset, `all` with `windowSeconds` or for a source that is one video, and
    else `first`."""
    window_seconds: Annotated[Annotated[float, Field(ge=0.1, le=86400)] | None, IDENTITY] = None
    """How far apart `all` windows start; back to back if unset."""
    max_windows: Annotated[Annotated[StrictInt, Field(ge=1, le=100_000)] | None, IDENTITY] = None
    """The most windows of one video or segment, spread over it. If unset, only `random` has a limit, of
    8."""
    crop_black_bars: Annotated[StrictBool, IDENTITY] = False
    """Whether bars above and below the picture, or at its sides, are cut off."""
    leave_out: Annotated[
        Annotated[list[Literal["black", "frozen", "duplicate"]], Field(max_length=3)] | None,
        IDENTITY,
    ] = None
    """Windows that are not used: those that are black, that do not move, or that look like an earlier one."""
    masks: Annotated[StrictBool, IDENTITY] = True
    """Whether a table's column of masks, and mask files beside the clips, weight the loss."""
    mask_folder: Annotated[Location | None, IDENTITY] = None
    """The folder that has each clip's loss mask under the clip's name, such as `stills_masks` in the source
    or `../stills_masks` beside it; `masks` if unset."""
    control_folder: Annotated[Text | None, IDENTITY] = None
    """The folder in the source that has each clip's control video, or the pictures that it is an edit of,
    under the clip's name; found by its name if unset."""
    trigger_word: Annotated[Annotated[str, Field(max_length=256)] | None, IDENTITY] = None
    """Replaces `[trigger]` in a caption, or else goes in front of one that lacks it. A set with `""` has
    none."""
    fallback_caption: Annotated[Annotated[str, Field(max_length=4096)] | None, IDENTITY] = None
    """For clips whose caption is absent or empty. They are rejected if this and `captioner` are unset."""
    caption_per_line: Annotated[StrictBool, IDENTITY] = False
    """Whether each line of a caption is a caption of its own. A step draws one of a clip's captions."""
    buckets: Annotated[Annotated[list[Bucket], Field(min_length=1, max_length=64)] | None, IDENTITY] = None
    """The shapes that clips are cut to; the model's native shape if unset."""
    resolutions: Annotated[
        Annotated[list[_Resolution], Field(min_length=1, max_length=4)] | None, IDENTITY
    ] = None
    """In place of `buckets`: shapes follow the footage, and have the area of a square with one of these
    sides. The model's native area if only `frames` is set."""
    frames: Annotated[Annotated[list[_Frames], Field(min_length=1, max_length=8)] | None, IDENTITY] = None
    """In place of `buckets`: the lengths that videos are cut to. The model's native length if only
    `resolutions` is set."""
    mirror: Annotated[StrictBool, IDENTITY] = False
    """Whether half of the draws show a clip flipped from left to right, with its masks and conditions. Each
    clip is then encoded twice."""
    repeats: Annotated[StrictInt, Field(ge=1, le=MOST_REPEATS), IDENTITY] = 1
    """How often each example is drawn in an epoch. A table's column of repeats multiplies it."""
    loss_weight: Annotated[float, Field(gt=0, le=HEAVIEST_WEIGHT), IDENTITY] = 1.0
    """Multiplies each example's loss. A table's column of weights multiplies it."""

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "set either buckets, or resolutions and frames",
            "!has(self.buckets) || !has(self.resolutions) && !has(self.frames)",
            lambda data: not (data.buckets and (data.resolutions or data.frames)),
        ),
        Rule(
            "windowSeconds needs windows: all",
            "!has(self.windowSeconds) || self.?windows.orValue('all') == 'all'",
            lambda data: not data.window_seconds or data.windows in {None, "all"},
        ),
    )


EMPTY_VALUES: dict[str, object] = {"triggerWord": "", "filters": [], "leaveOut": [], "ignoreColumns": []}
"""The settings in which an empty value means none. Unlike null, it survives `kubectl apply`."""


class DataSet(SetSettings):
    nullable = frozenset(
        field.alias or name
        for name, field in SetSettings.model_fields.items()
        if field.default is None and name != "buckets"
    )

    source: Location
    """As `data.source`. A set may also have its own value for each field from `data.layout` to
    `data.lossWeight`."""
    name: Annotated[str, Field(max_length=40, pattern=r"^[A-Za-z0-9][-_.A-Za-z0-9]*$")] | None = None
    """What reports and charts call the set; the end of its source if unset."""
    caption_dropout: Share | None = None
    """The share of this set's draws that are trained with the empty prompt; `train.captionDropout` if
    unset."""


class Captioner(Section):
    source: Location = "Qwen/Qwen2.5-VL-7B-Instruct"
    """With `data.captioner`, this model describes each window that has no caption: a Hub id, an `s3://`
    prefix or a folder, in transformers' layout."""
    revision: Text | None = None
    """A branch, tag or commit of a Hub model; `main` if unset."""
    prompt: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """What the captioner is asked. If unset, it is asked for one paragraph on the subject, its motion, the
    setting and the camera."""
    frames: Annotated[StrictInt, Field(ge=1, le=32)] = 8
    """How many of a window's frames the captioner is shown."""
    max_tokens: Annotated[StrictInt, Field(ge=8, le=2048)] = 200
    """The captioner's longest answer. One that is cut there loses its unfinished sentence."""


class Data(SetSettings):
    source: Annotated[Location | None, IDENTITY] = None
    """An `s3://` prefix or a folder; or one file in it: an index, a tar shard or a long video."""
    sets: Annotated[Annotated[list[DataSet], Field(min_length=1, max_length=32)] | None, IDENTITY] = None
    """Several sources, in place of `source`. The fields outside are each set's defaults."""
    captioner: Annotated[Captioner | None, IDENTITY] = None
    """Writes the captions that are missing."""
    text_tokens: Annotated[Annotated[StrictInt, Field(ge=8, le=4096)] | None, IDENTITY] = None
    """The length at which captions are cut; that of the model's stock pipeline if unset."""
    fps: Annotated[Annotated[float, Field(gt=0, le=240)] | None, IDENTITY] = None
    """Frames taken from each second of a clip; the model's native rate if unset."""
    vae_precision: Annotated[Precision | None, IDENTITY] = None
    """The precision of the VAE, any picture encoder and their cached output; the family's if unset."""
    vae_tiling: Annotated[Literal["auto", "always", "never"], IDENTITY] = "auto"
    """Tiling saves memory, costs time and changes the latents. `auto`: where a bucket would not fit 80 GB."""
    text_precision: Annotated[Precision, IDENTITY] = "bf16"
    """The precision of the text encoder and its cached output."""
    max_rejected_percent: Percent = 5
    """The run fails if more of the listed clips than this are broken or unusable."""
    max_missing_percent: Percent = 0
    """The run fails if more of the listed clips than this have no file. 100 uses whatever exists."""
    decode_timeout_seconds: Annotated[StrictInt, Field(ge=1, le=86400)] = 300
    """A clip that keeps its decoder busy for longer is rejected. Waiting for the store does not count."""

    rules = (
        *SetSettings.rules,
        Rule(
            "set exactly one of source and sets",
            "has(self.source) != has(self.sets)",
            lambda data: (data.source is None) != (data.sets is None),
        ),
    )

    @property
    def sources(self) -> list[str]:
        return [self.source] if self.source else [data_set.source for data_set in self.sets or ()]
