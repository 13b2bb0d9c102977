"""Holds a clip's listed conditions against the clip."""

import math
from collections.abc import Sequence
from dataclasses import replace

from vft.spec import Bucket
from vft_trainer.data.example import Condition
from vft_trainer.decoding.audio import SoundInfo
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Rejected, frames_within
from vft_trainer.families.tasks.base import AUDIO, Role
from vft_trainer.scanning import columns
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.segments import Span, is_about_as_long
from vft_trainer.scanning.set_files import Header, SoundHeader

_ASPECT_TOLERANCE = 0.03
_LENGTH_TOLERANCE = 0.03
_FRAMES_OF_TOLERANCE = 2


class ListedConditions:
    def __init__(
        self, clip: Listed, headers: Sequence[Header | Rejected], target: MediaInfo, roles: Sequence[Role]
    ) -> None:
        """`headers` are those of its `pictured` files. Raises if one is unusable, or needed and absent."""
        self._target = target
        self._inverted_kinds = clip.inverted_kinds
        self._files: dict[Role, tuple[Media, Header]] = {}
        for (role, media), header in zip(pictured(clip), headers, strict=True):
            if isinstance(header, Rejected):
                raise _rejection(role, media, str(header))
            self._files[role] = header.applied_to(media), header
        for role in roles:
            if not (role in self._files or role.is_from_target or role.is_optional):
                raise Rejected(
                    f"has no {role.noun}; list one in a table's column {columns.CONDITIONS[role.kind][0]},"
                    f" or put it in {'control_masks' if role.is_mask else 'control'}/ under the clip's name"
                )

    def check_against(self, start: float, bucket: Bucket, fps: float) -> None:
        """Raises if one cannot be cut and cropped as the target is, up to its last window, which is given."""
        for role, (media, header) in self._files.items():
            if role.is_video and (fault := self._mismatch(role, header.footage, start, bucket, fps)):
                raise _rejection(role, media, fault)

    def in_bucket(self, bucket: Bucket) -> dict[str, Condition]:
        """By role, as yet without their keys."""
        return {
            role.name: Condition(
                media,
                "",
                self._size(role, header.footage, bucket) if role.is_reference else None,
                is_coloured=header.is_coloured,
                is_inverted=role.kind in self._inverted_kinds,
            )
            for role, (media, header) in self._files.items()
        }

    def _size(self, role: Role, info: MediaInfo, bucket: Bucket) -> tuple[int, int]:
        """A picture that has the shape of its edit is cropped as that is, so that the two stay aligned."""
        shape = bucket if bucket.frames == 1 and not shape_mismatch(info, self._target) else info
        return role.encoder.size(bucket, shape.width / shape.height)

    def _mismatch(self, role: Role, info: MediaInfo, start: float, bucket: Bucket, fps: float) -> str | None:
        target = self._target
        if fault := shape_mismatch(info, target):
            return fault
        if info.still:
            return None if role.is_mask or bucket.frames == 1 else "is a picture, where the clip is a video"
        if not info.seconds:
            return None
        if frames_within(info.seconds - start, fps) < bucket.frames:
            return f"ends after {info.seconds:.2f} s, before the clip does"
        # The same frames at another rate, as tools that extract depth or poses often write them.
        if target.seconds and target.rate and info.rate:
            tolerance = max(
                _LENGTH_TOLERANCE * target.seconds, _FRAMES_OF_TOLERANCE / min(info.rate, target.rate)
            )
            if abs(info.seconds - target.seconds) > tolerance:
                return (
                    f"lasts {info.seconds:.2f} s at {info.rate:.4g} fps,"
                    f" where the clip lasts {target.seconds:.2f} s at {target.rate:.4g}"
                )
        return None


class ClipSound:
    """The sound of a clip: that of a listed file, which starts with the clip's, or else its own track."""

    def __init__(self, clip: Listed, header: SoundHeader | Rejected, span: Span, target: MediaInfo) -> None:
        """Raises if it is unusable."""
        listed = sound_file(clip)
        if isinstance(header, Rejected):
            raise Rejected(f"has a sound file, {listed.path}, that {header}" if listed else str(header))
        self._sound = header.sound
        self._media = listed and replace(listed, identity=header.identity)
        if listed and (fault := self._mismatch(clip, span, target)):
            raise Rejected(f"has a sound file, {listed.path}, that {fault}")

    def in_window(self, start: float, bucket: Bucket, fps: float) -> Condition:
        return sound_in_window(self._sound, self._media, start, bucket, fps)

    def _mismatch(self, clip: Listed, span: Span, target: MediaInfo) -> str | None:
        """A segment's sound must be cut as its video is, since only their lengths tell where it starts."""
        seconds, whole = self._sound.end, target.seconds
        if not self._sound.has_track:
            return "has no sound track"
        if not (seconds and whole) or clip.window or is_about_as_long(seconds, whole):
            return None
        if span.is_precut or (span.start and seconds < (span.info.seconds or whole)):
            return (
                f"lasts {seconds:.1f} s, where the clip's file lasts {whole:.1f} s; cut both to their"
                " segment, or neither"
            )
        return None


def shape_mismatch(info: MediaInfo, target: MediaInfo) -> str | None:
    """Says that a file has another aspect ratio than its clip, if it has."""
    ratio = info.width / info.height * target.height / target.width
    if abs(math.log(ratio)) <= _ASPECT_TOLERANCE:
        return None
    sizes = (f"{size.width:.0f}x{size.height:.0f}" for size in (info, target))
    return "is {}, where the clip is {}".format(*sizes)


def sound_in_window(
    sound: SoundInfo, listed: Media | None, start: float, bucket: Bucket, fps: float
) -> Condition:
    """The condition for one window, as yet without its key. A single frame has no sound."""
    if bucket.frames == 1:
        return Condition(listed, "", is_silent=True)
    is_silent = sound.is_silent_between(start, start + bucket.frames / fps)
    return Condition(listed, "", is_silent=is_silent, sound_revision=sound.revision)


def pictured(clip: Listed) -> list[tuple[Role, Media]]:
    """The listed conditions that are videos or pictures."""
    return [(role, media) for role, media in clip.conditions if role.name != AUDIO]


def sound_file(clip: Listed) -> Media | None:
    """The file that is listed as its sound, unless that is the clip itself, as in DiffSynth's tables."""
    listed = (media for role, media in clip.conditions if role.name == AUDIO)
    return next((media for media in listed if media != clip.media), None)


def _rejection(role: Role, media: Media, fault: str) -> Rejected:
    return Rejected(f"has a {role.noun}, {media.path}, that {fault}")
