"""Holds a clip's listed conditions against the clip."""

import math
from collections.abc import Sequence

from vft.spec import Bucket
from vft_trainer.data.example import Condition
from vft_trainer.data.windows import Window
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Rejected, frames_within
from vft_trainer.families.tasks.base import Role
from vft_trainer.scanning import columns
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.set_files import Header

_ASPECT_TOLERANCE = 0.03
_LENGTH_TOLERANCE = 0.03
_FRAMES_OF_TOLERANCE = 2


class ListedConditions:
    def __init__(
        self, clip: Listed, headers: Sequence[Header | Rejected], target: MediaInfo, roles: Sequence[Role]
    ) -> None:
        """Raises if one is unusable, or a needed one is not listed."""
        self._target = target
        self._files: dict[Role, tuple[Media, MediaInfo]] = {}
        for (role, media), header in zip(clip.conditions, headers, strict=True):
            if isinstance(header, Rejected):
                raise _rejection(role, media, str(header))
            self._files[role] = header.applied_to(media), header.footage
        for role in roles:
            if not (role in self._files or role.is_from_target or role.is_optional):
                raise Rejected(
                    f"has no {role.noun}; list one in a table's column {columns.CONDITIONS[role.kind][0]},"
                    " or put it in control/ under the clip's name"
                )

    def check_against(self, last: Window, fps: float) -> None:
        """Raises if one cannot be cut and cropped as the target is, up to its last window."""
        for role, (media, info) in self._files.items():
            if role.is_video and (fault := self._mismatch(role, info, last, fps)):
                raise _rejection(role, media, fault)

    def in_bucket(self, bucket: Bucket) -> dict[str, Condition]:
        """By role, as yet without their keys."""
        return {
            role.name: Condition(media, "", self._size(role, info, bucket) if role.is_reference else None)
            for role, (media, info) in self._files.items()
        }

    def _size(self, role: Role, info: MediaInfo, bucket: Bucket) -> tuple[int, int]:
        """A picture that has the shape of its edit is cropped as that is, so that the two stay aligned."""
        shape = bucket if bucket.frames == 1 and self._has_the_targets_shape(info) else info
        return role.encoder.size(bucket, shape.width / shape.height)

    def _has_the_targets_shape(self, info: MediaInfo) -> bool:
        ratio = info.width / info.height * self._target.height / self._target.width
        return abs(math.log(ratio)) <= _ASPECT_TOLERANCE

    def _mismatch(self, role: Role, info: MediaInfo, last: Window, fps: float) -> str | None:
        target = self._target
        start, bucket = last
        if not self._has_the_targets_shape(info):
            sizes = (f"{each.width:.0f}x{each.height:.0f}" for each in (info, target))
            return "is {}, where the clip is {}".format(*sizes)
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


def _rejection(role: Role, media: Media, fault: str) -> Rejected:
    return Rejected(f"has a {role.noun}, {media.path}, that {fault}")
