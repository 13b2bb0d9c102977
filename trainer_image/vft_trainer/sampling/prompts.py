"""The conditions that come with a prompt."""

from typing import Any

from PIL import Image

from vft.common.errors import UserError
from vft.runs.cache_scheme import FIRST_FRAME
from vft.spec import Bucket
from vft.spec.rendering import Prompt
from vft.store import OpenStore, split
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import WHITE, MediaInfo, Pixels, Rejected, frames_within, too_short
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.families.limits import Limits
from vft_trainer.families.tasks.base import (
    CONTROL_MASK,
    CONTROL_VIDEO,
    GIVEN_VIDEO,
    LAST_FRAME,
    REFERENCE,
    Role,
    TrainingTask,
)

_FIELDS = {
    FIRST_FRAME: "an image",
    LAST_FRAME: "a lastImage",
    GIVEN_VIDEO: "a video",
    CONTROL_VIDEO: "a controlVideo",
    CONTROL_MASK: "a controlMask",
    REFERENCE: "references",
}


def prompt_bucket(prompt: Prompt, usual: Bucket, limits: Limits, *, has_lora: bool) -> Bucket:
    """The size of its sample. Raises if the model cannot render that, or has no LoRA for its strength."""
    bucket = prompt.bucket(usual)
    if (valid := limits.nearest_bucket(bucket)) != bucket:
        raise UserError(
            f"the prompt {prompt.text[:60]!r} asks for {bucket} (frames x height x width), which the model"
            f" cannot render; the nearest that it can is {valid}"
        )
    if prompt.strength is not None and not has_lora:
        raise UserError(f"the prompt {prompt.text[:60]!r} has a strength, which only a LoRA has")
    return bucket


def prompt_conditions(
    prompt: Prompt, task: TrainingTask, bucket: Bucket, fps: float, open_store: OpenStore
) -> dict[str, Any]:
    """The stock pipeline's keywords for them, cropped as in training. Raises if they do not suit the task."""
    given = _locations(prompt, task)
    references = sum(role.is_reference for role in given)
    frames = {}
    for role, location in given.items():
        try:
            frames[role] = _frames(role, location, bucket, fps, open_store, is_alone=references == 1)
        except Rejected as rejection:
            raise UserError(f"the {role.noun} {location} {rejection}") from rejection
    return task.stock_conditions(frames, bucket)


def _locations(prompt: Prompt, task: TrainingTask) -> dict[Role, str]:
    roles = [role for role in task.roles if role.pipeline_keyword]
    is_edit = task.name == "imageEdit"
    given = {
        FIRST_FRAME: [None if is_edit else prompt.image],
        LAST_FRAME: [prompt.last_image],
        GIVEN_VIDEO: [prompt.video],
        CONTROL_VIDEO: [prompt.control_video],
        CONTROL_MASK: [prompt.control_mask],
        REFERENCE: [prompt.image if is_edit else None, *(prompt.references or ())],
    }
    found: dict[Role, str] = {}
    for kind, values in given.items():
        locations = list(filter(None, values))
        its = [role for role in roles if role.kind == kind]
        needed = sum(role.is_needed_by_prompts for role in its)
        if not needed <= len(locations) <= len(its):
            too_many = f"cannot have more than {len(its)} of" if its else "cannot have"
            problem = "needs" if len(locations) < needed else too_many
            raise UserError(
                f"the prompt {prompt.text[:60]!r} {problem} {_FIELDS[kind]}, since the task is {task.name}"
            )
        found |= dict(zip(its, locations, strict=False))
    return found


def _frames(
    role: Role, location: str, target: Bucket, fps: float, open_store: OpenStore, *, is_alone: bool
) -> list[Image.Image]:
    folder, name = split(location)
    store = open_store(folder)
    media = Media.of(store.stat(name))
    reader = MediaReader(store, fps)
    bucket = role.shape_beside(target)
    if role.is_reference:  # The one picture that is edited is cropped as its result will be.
        shape = target if target.frames == 1 and is_alone else reader.probe(media)
        height, width = role.encoder.size(target, shape.width / shape.height)
        bucket = bucket.but(height=height, width=width)
    if role.last_frames:
        pixels = _last_frames(reader, media, bucket, fps, reader.probe(media))
    else:
        pixels = reader.decode(media, bucket, background=0 if role.is_mask else WHITE)
    if isinstance(pixels, MediaInfo):
        raise too_short(pixels.seconds or 0, fps, bucket.frames)
    if len(pixels) < bucket.frames and not role.is_mask:
        raise Rejected("is a picture, and must be a video")
    if role.marks_what_is_learned and pixels.max() <= WHITE // 2:
        raise Rejected(f"has nothing white once it is cropped to {bucket}, so nothing would be made anew")
    return [Image.fromarray(frame) for frame in pixels] * (bucket.frames // len(pixels))


def _last_frames(
    reader: MediaReader, media: Media, bucket: Bucket, fps: float, info: MediaInfo
) -> Pixels | MediaInfo:
    """The frames at the end of a video; or its true length, if it has too few."""
    if not (info.seconds or info.still):
        raise Rejected("does not say how long it is, so its end cannot be found; convert it to MP4")
    skipped = max(frames_within(info.seconds or 0, fps) - bucket.frames, 0)
    found = reader.decode(media, bucket, skipped / fps)
    if isinstance(found, MediaInfo) and 0 < (found.seconds or 0) < (info.seconds or 0):
        return _last_frames(reader, media, bucket, fps, found)  # Its header promised more.
    return found
