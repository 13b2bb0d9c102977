"""Decodes what only a model's task can tell how to read: a window's sound, and its conditions."""

from collections.abc import Sequence

from vft.runs.cache_scheme import LOSS_MASK
from vft.runs.footage_scan import FootageScan
from vft.runs.footage_windows import ListedWindow
from vft.runs.run_record import Run
from vft_trainer.commands.contact_sheet import tinted
from vft_trainer.commands.footage.listing import from_text
from vft_trainer.commands.footage.playback import REJECTED_CLIP, explaining_rejections, whole
from vft_trainer.data.example import Example
from vft_trainer.encoding.example_reader import ExampleReader
from vft_trainer.families import family_of
from vft_trainer.families.encoders import AudioEncoder
from vft_trainer.families.tasks.base import Role
from vft_trainer.methods import method_of
from vft_trainer.sampling.files import Sample, Sound, full_size


def roles_of(run: Run) -> Sequence[Role]:
    return method_of(family_of(run.model), run.spec.train).roles()


def clip_of(scan: FootageScan, window: ListedWindow, view: str | None) -> bytes:
    """The window or its rejected clip, with its sound; or the condition that has this role."""
    assert window.example
    example = from_text(window.example)
    reader, roles = ExampleReader(scan.run.spec.data, scan.open_store), roles_of(scan.run)
    with explaining_rejections(window):
        if view in {None, REJECTED_CLIP}:
            sample = _with_sound(reader, roles, example.clips[1 if view else 0])
        else:
            sample = _condition(reader, next(role for role in roles if role.name == view), example)
    return full_size(sample, scan.run.spec.data.fps)[1]


def decode_all(reader: ExampleReader, roles: Sequence[Role], example: Example) -> None:
    """Reads all that the encoder would read of an example. Raises Rejected if the encoder would."""
    for clip in example.clips:
        _with_sound(reader, roles, clip)
    for role in (role for role in roles if not isinstance(role.encoder, AudioEncoder)):
        if (condition := example.conditions.get(role.name)) and condition.media:
            reader.condition(example, role)


def _with_sound(reader: ExampleReader, roles: Sequence[Role], clip: Example) -> Sample:
    frames = whole(reader.target(clip))
    for role in roles:
        condition = clip.conditions.get(role.name)
        if isinstance(role.encoder, AudioEncoder) and condition and not condition.is_silent:
            return Sample(frames, Sound(reader.audio(clip, role.encoder), role.encoder.rate))
    return Sample(frames)


def _condition(reader: ExampleReader, role: Role, example: Example) -> Sample:
    pixels = reader.condition(example, role)
    if role.name != LOSS_MASK:
        return Sample(pixels)
    frames = whole(reader.target(example)).copy()
    for number, frame in enumerate(frames):  # All at once would take eight times a clip's memory.
        frames[number] = tinted(frame, pixels[min(number, len(pixels) - 1)])
    return Sample(frames)
