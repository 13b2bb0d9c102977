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
    """The length of the bucket's clips, in frames."""
    height: Annotated[StrictInt, Field(ge=1, le=8192)]
    """The height of the bucket's clips, in pixels."""
    width: Annotated[StrictInt, Field(ge=1, le=8192)]
    """The width of the bucket's clips, in pixels."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.frames, self.height, self.width

    def __str__(self) -> str:
        return f"{self.frames}x{self.height}x{self.width}"


class Filter(Section):
    column: Text
    """The name of the table's numeric column that the filter tests. `motion`, `sharpness` and `brightness`
    are measured in the footage if the table has no column of that name."""
    min: float | None = None
    """The lowest value that passes the filter. If unset, there is no lower limit."""
    max: float | None = None
    """The highest value that passes the filter. If unset, there is no upper limit."""

    def admits(self, value: float) -> bool:
        return (self.min is None or self.min <= value) and (self.max is None or value <= self.max)


class SetSettings(Section):
    """What each set may have for itself."""

    layout: Annotated[Literal["auto", "sidecars", "lists", "table", "webdataset"], IDENTITY] = "auto"
    """How the dataset lists its clips and their captions. With `auto`, the layout is detected from the files.
    The default is `auto`."""
    video_root: Annotated[Location | None, IDENTITY] = None
    """The `s3://` prefix or folder at which the paths in the dataset's index file start. If unset, they start
    at the index file's own folder."""
    strip_prefix: Annotated[Location | None, IDENTITY] = None
    """A prefix to remove from each path in the dataset's index file, such as a folder of the machine on which
    the index was written. If unset, nothing is removed."""
    quoting: Annotated[Quoting | None, IDENTITY] = None
    """What quotation marks mean in a CSV or TSV file. With `standard` they enclose a cell, and with `none`
    they are part of its text. If unset, a table is refused if its quotation marks may have cut or joined
    cells by mistake."""
    video_column: Annotated[Text | None, IDENTITY] = None
    """The name of the table's column that has the clips' paths. If unset, the column is recognised by its
    name."""
    caption_column: Annotated[Text | None, IDENTITY] = None
    """The name of the table's column that has the captions, or of that field in a tar shard's JSON files. If
    unset, the column or field is recognised by its name."""
    ignore_columns: Annotated[Annotated[list[Text], Field(max_length=64)] | None, IDENTITY] = None
    """The table's columns that must not be interpreted by their names, such as a `weight` in kilograms. If
    unset, every column with a known name is used."""
    filters: Annotated[Annotated[list[Filter], Field(max_length=16)] | None, IDENTITY] = None
    """Numeric ranges that select what is trained on. A table's row or a video's window is used only if it
    passes every filter. If unset, nothing is filtered."""
    segments: Annotated[StrictBool, IDENTITY] = True
    """Whether a table's columns of start and end times cut its videos into segments. The default is true."""
    windows: Annotated[Literal["first", "all", "shots", "random"] | None, IDENTITY] = None
    """Which windows, or stretches, of a long video are trained on. `first` takes the video's start, `all`
    covers the whole video, `shots` takes windows that lie within one shot, and `random` takes a different
    window in each epoch. If unset, the value is `all` when `windowSeconds` is set or the source is one video,
    and otherwise `first`."""
    window_seconds: Annotated[Annotated[float, Field(ge=0.1, le=86400)] | None, IDENTITY] = None
    """The time from the start of one window to the start of the next, in seconds, with `windows: all`. If
    unset, each window starts where the last one ends."""
    max_windows: Annotated[Annotated[StrictInt, Field(ge=1, le=100_000)] | None, IDENTITY] = None
    """The most windows that are taken from one video or segment. They are spread over its length. If unset,
    the limit is 8 with `windows: random`, and otherwise there is none."""
    crop_black_bars: Annotated[StrictBool, IDENTITY] = False
    """Whether black bars above and below the picture, or at its sides, are cropped away. The default is
    false."""
    leave_out: Annotated[
        Annotated[list[Literal["black", "frozen", "duplicate"]], Field(max_length=3)] | None,
        IDENTITY,
    ] = None
    """The kinds of window that are not trained on: `black` windows, `frozen` windows in which nothing moves,
    and `duplicate` windows that look like an earlier one. If unset, all three kinds are kept."""
    masks: Annotated[StrictBool, IDENTITY] = True
    """Whether loss masks weight the loss. They come from a table's column of masks, or from mask files beside
    the clips. The default is true."""
    mask_folder: Annotated[Location | None, IDENTITY] = None
    """The folder that has each clip's loss mask under the clip's name. A relative path starts at the source,
    as in `stills_masks` or `../stills_masks`. If unset, the folder is `masks`."""
    control_folder: Annotated[Text | None, IDENTITY] = None
    """The folder within the source that has each clip's control video under the clip's name. For picture
    editing, it has the original pictures. If unset, the folder is recognised by its name."""
    trigger_word: Annotated[Annotated[str, Field(max_length=256)] | None, IDENTITY] = None
    """The word that names the subject in captions. It replaces `[trigger]`, or else goes in front of a
    caption that lacks the word. A set opts out with `""`. If unset, there is no trigger word."""
    fallback_caption: Annotated[Annotated[str, Field(max_length=4096)] | None, IDENTITY] = None
    """The caption for clips whose own caption is absent or empty. If this field and `data.captioner` are both
    unset, those clips are rejected."""
    caption_per_line: Annotated[StrictBool, IDENTITY] = False
    """Whether each line of a caption is a separate caption. Each use of the clip in training then picks one
    of them. The default is false."""
    buckets: Annotated[Annotated[list[Bucket], Field(min_length=1, max_length=64)] | None, IDENTITY] = None
    """The shapes to which clips are scaled and cropped. If `buckets`, `resolutions` and `frames` are all
    unset, clips get the model's native shape."""
    resolutions: Annotated[
        Annotated[list[_Resolution], Field(min_length=1, max_length=4)] | None, IDENTITY
    ] = None
    """The picture sizes of buckets that follow the footage's aspect ratios, in place of `buckets`. Each is
    the side of a square with the same area, in pixels. If unset while `frames` is set, the buckets have the
    model's native area."""
    frames: Annotated[Annotated[list[_Frames], Field(min_length=1, max_length=8)] | None, IDENTITY] = None
    """The lengths of buckets that follow the footage's aspect ratios, in frames, in place of `buckets`. If
    unset while `resolutions` is set, the buckets have the model's native length."""
    mirror: Annotated[StrictBool, IDENTITY] = False
    """Whether a clip is flipped from left to right in half of its uses, together with its masks and
    conditions. Each clip is then encoded twice. The default is false."""
    repeats: Annotated[StrictInt, Field(ge=1, le=MOST_REPEATS), IDENTITY] = 1
    """How many times each example is trained on in an epoch. A table's column of repeats multiplies this
    number. The default is 1."""
    loss_weight: Annotated[float, Field(gt=0, le=HEAVIEST_WEIGHT), IDENTITY] = 1.0
    """The factor by which each example's loss is multiplied. A table's column of weights multiplies this
    factor. The default is 1."""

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
    """The location of the set's clips, in any form that `data.source` takes."""
    name: Annotated[str, Field(max_length=40, pattern=r"^[A-Za-z0-9][-_.A-Za-z0-9]*$")] | None = None
    """The name that reports and charts give the set. If unset, the name is the last part of the set's
    source."""
    caption_dropout: Share | None = None
    """The share of this set's examples, from 0 to 1, that are trained with the empty prompt in place of their
    caption. If unset, `train.captionDropout` applies."""


class Captioner(Section):
    source: Location = "Qwen/Qwen2.5-VL-7B-Instruct"
    """The vision-language model that writes the missing captions: a Hugging Face Hub id, an `s3://` prefix or
    a folder, in transformers' layout. The default is `Qwen/Qwen2.5-VL-7B-Instruct`."""
    revision: Text | None = None
    """The branch, tag or commit of a captioner on the Hugging Face Hub. If unset, `main` is used."""
    prompt: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """The instruction that the captioner is given. If unset, the captioner is asked for one paragraph on the
    subject, its motion, the setting and the camera."""
    frames: Annotated[StrictInt, Field(ge=1, le=32)] = 8
    """The number of frames of each window that the captioner is shown. The default is 8."""
    max_tokens: Annotated[StrictInt, Field(ge=8, le=2048)] = 200
    """The length of the captioner's longest answer, in tokens. An answer that is cut off loses its unfinished
    sentence. The default is 200."""


class Data(SetSettings):
    source: Annotated[Location | None, IDENTITY] = None
    """The location of the dataset: an `s3://` prefix, a folder, or one file, which may be an index, a tar
    shard or a long video. Exactly one of `data.source` and `data.sets` must be set."""
    sets: Annotated[Annotated[list[DataSet], Field(min_length=1, max_length=32)] | None, IDENTITY] = None
    """Several sources of clips, each with its own settings, in place of `data.source`. A setting that a set
    leaves unset is inherited from the field of the same name in `data`."""
    captioner: Annotated[Captioner | None, IDENTITY] = None
    """A model that writes a caption for each window that has none. If unset, no captions are generated."""
    text_tokens: Annotated[Annotated[StrictInt, Field(ge=8, le=4096)] | None, IDENTITY] = None
    """The length at which captions are cut off, in tokens. If unset, the length is that of the model's
    diffusers pipeline."""
    fps: Annotated[Annotated[float, Field(gt=0, le=240)] | None, IDENTITY] = None
    """The rate at which frames are taken from a clip, in frames a second. If unset, the model's native rate
    is used."""
    vae_precision: Annotated[Precision | None, IDENTITY] = None
    """The precision of the VAE, of any picture encoder, and of their cached output. If unset, the model
    family's usual precision is used."""
    vae_tiling: Annotated[Literal["auto", "always", "never"], IDENTITY] = "auto"
    """Whether the VAE encodes clips in tiles, which saves memory, costs time and changes the latents. With
    `auto`, only buckets that would not fit a GPU of 80 GB are tiled. The default is `auto`."""
    text_precision: Annotated[Precision, IDENTITY] = "bf16"
    """The precision of the text encoder and of its cached output. The default is `bf16`."""
    max_rejected_percent: Percent = 5
    """The percentage of the listed clips that may be broken or unusable. The run fails if there are more. The
    default is 5."""
    max_missing_percent: Percent = 0
    """The percentage of the listed clips whose file may be missing. The run fails if there are more. With
    100, it trains on whatever exists. The default is 0."""
    decode_timeout_seconds: Annotated[StrictInt, Field(ge=1, le=86400)] = 300
    """How long one clip may take to decode, in seconds, before it is rejected. Time spent waiting for the
    store does not count. The default is 300."""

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
