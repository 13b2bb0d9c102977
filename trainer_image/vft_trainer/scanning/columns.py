"""The names that indexes give their columns, in order of preference."""

import functools
import re
from collections.abc import Iterable, Mapping

from vft.runs.cache_scheme import FIRST_FRAME, LOSS_MASK
from vft_trainer.families.tasks.base import AUDIO, CONTROL_MASK, CONTROL_VIDEO, LAST_FRAME, REFERENCE

CAPTIONS = (
    *("caption", "prompt", "text", "txt", "captions", "prompts", "description", "long_caption"),
    *("sentence", "sentences"),
)
CAPTION_FILES = ("prompt_path", "text_path", "caption_path")
VIDEOS = (
    "clip_path",
    "video",
    "video_path",
    "file_name",
    "video_file_name",
    "filename",
    "file_path",
    "path",
    "file",
    "media_path",
)
PICTURES = ("image", "image_path", "image_file_name", "target_image", "img_path")
VIDEO_IDS = ("videoid", "video_id")
"""They name a whole film, and so its file only in a row that lists segments."""


def _sides(*words: str) -> tuple[str, ...]:
    """A word alone comes last, since it may also head a column of verdicts."""
    nouns = ("video", "video_path", "clip", "image", "image_path", "path", "file", "file_name")
    return (
        *(f"{word}_{noun}" for word in words for noun in nouns),
        *(f"video_{word}" for word in words),
        *words,
    )


PREFERRED = _sides("chosen", "preferred", "winner", "win")
"""They name the clip only in a table that also has one of `REJECTED`."""
REJECTED = _sides("rejected", "loser", "lose")
USUAL_REJECTED = "rejected"

INVERTED_MASK = "inverted_mask"
"""A loss mask in which black counts."""
LTX_VIDEO, LTX_MASK = "media_path", "video_mask"
"""Only the LTX trainer's tables have the first. In that trainer's tables, the second is an inverted mask."""

CONDITIONS = {
    FIRST_FRAME: (*PICTURES, "input_image", "first_frame"),
    LOSS_MASK: ("mask", "mask_path", "mask_file", "mask_file_name", "loss_mask", LTX_MASK, INVERTED_MASK),
    AUDIO: ("audio", "audio_path", "input_audio", "audio_file", "audio_file_name", "sound_path", "wav_path"),
    LAST_FRAME: ("end_image", "last_frame", "last_image"),
    CONTROL_VIDEO: (
        "control_video",
        "vace_video",
        "control_path",
        "control",
        "reference_video",
        "ref_media_path",
    ),
    CONTROL_MASK: ("control_mask", "vace_video_mask"),
    REFERENCE: (
        *("edit_image", "vace_reference_image", "reference_image", "reference_images", "reference_path"),
        *("reference", "references", "ref_img_path", "source_image", "source_images", "input_image"),
        *("control_path", "control_image"),
    ),
}
"""By a role's kind: the columns of a table that list its files. One that two kinds have goes to the first."""
REFERENCE_VIDEOS = ("reference_path", "reference")
"""They list control videos for a task that takes no reference pictures. The first is the LTX trainer's."""
MOST_NUMBERED = 10
"""References may also have a column each, such as `control_path_0`."""

REPEATS = ("num_repeats", "repeats", "repeat")
WEIGHTS = ("loss_weight", "sample_weight", "weight")
WINDOW_START = "frame_index"
"""Text-To-Video-Finetuning's: the first frame of one window."""


def _positions(*words: str) -> tuple[str, ...]:
    """Times come before frames, which some tools count from 1."""
    times = ("time", "seconds", "sec", "secs", "s", "time_(seconds)", "timestamp", "timecode", "tc", "ms")
    frames = ("frame", "frame_index", "frame_idx", "frame_number")
    forms = ("{word}_{unit}", "{word}{unit}", "{unit}_{word}")
    plain = (f"{prefix}{word}" for word in words for prefix in ("", "clip_", "segment_"))
    spelled = (
        form.format(word=word, unit=unit) for unit in times + frames for word in words for form in forms
    )
    return (*plain, *spelled)


STARTS = _positions("start", "begin")
ENDS = _positions("end", "stop")
DURATIONS = ("duration", "duration_sec", "duration_seconds")
"""Only beside a start and in place of an end. Alone, it is the file's."""
SEGMENT_LISTS = ("timestamps", "timestamp", "segments", "segment", "clips", "spans", "span")
"""Only where a cell holds a list: a start and an end, or one such pair for each segment."""


def usual_column(kind: str, *, is_inverted: bool) -> str:
    """The column in which a table of our own lists the files of a kind."""
    if is_inverted:
        return INVERTED_MASK if kind == LOSS_MASK else LTX_MASK
    return CONDITIONS[kind][0]


@functools.lru_cache(maxsize=1024)
def normalised_name(name: str) -> str:
    """One spelling for `Video Path`, `video-path` and `video_path`."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def by_normalised_name(record: Mapping[str, object]) -> dict[str, object]:
    return {normalised_name(name): value for name, value in record.items()}


def first_column(fields: Mapping[str, object], names: Iterable[str]) -> str | None:
    return next((name for name in names if name in fields), None)
