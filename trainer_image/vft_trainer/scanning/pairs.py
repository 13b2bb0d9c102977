"""Holds each rejected clip against the clip that is preferred to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vft_trainer.cache.keys import CacheKeys
from vft_trainer.data.buckets import Buckets
from vft_trainer.data.example import Condition, RejectedClip, Target
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import MediaInfo, Rejected
from vft_trainer.families.tasks.base import AUDIO
from vft_trainer.scanning.conditions import shape_mismatch, sound_in_window
from vft_trainer.scanning.layouts.files import Listed
from vft_trainer.scanning.segments import Span, span_of
from vft_trainer.scanning.set_files import Header, SetFiles


class Pairs:
    """The rejected clips of one set. A clip that has none passes through it unchanged."""

    def __init__(
        self,
        files: SetFiles,
        clips: Sequence[Listed],
        buckets: Buckets,
        keys: CacheKeys,
        groups: dict[str, str],
    ) -> None:
        """`groups` has a name for each content that any set has met, and gets those of the rejected clips."""
        self._data = files.data
        self._buckets = buckets
        self._keys = keys
        self._groups = groups
        rejected = list(dict.fromkeys(clip.rejected for clip in clips if clip.rejected))
        self._headers = dict(zip(rejected, files.headers(rejected), strict=True))
        with_sound = rejected if any(role.name == AUDIO for role in files.dataset.roles) else []
        sounds = files.sound_headers([(media, False) for media in with_sound])
        self._sounds = dict(zip(with_sound, sounds, strict=True))

    def common_span(self, clip: Listed, header: Header, span: Span) -> Span:
        """The part of the preferred clip's span that both clips have. Raises if they cannot be compared."""
        if not (media := clip.rejected):
            return span
        try:
            own = self._header(media)
            if own.content_of(media) == header.content_of(clip.media):
                raise Rejected("is the same as the clip that is preferred to it")
            if own.footage.still != header.footage.still:
                kinds = ("picture" if each.footage.still else "video" for each in (own, header))
                raise Rejected("is a {}, where the clip is a {}".format(*kinds))
            if fault := shape_mismatch(own.footage, header.footage):
                raise Rejected(fault)
            common = shorter_span(span, clip, own.footage)
            if common is not span:
                self._buckets.choose(common.info, common.start)
        except Rejected as rejection:
            raise Rejected(f"has a rejected clip, {media.path}, that {rejection}") from rejection
        return common

    def rejected_clip(
        self, clip: Listed, preferred: Target, given: Mapping[str, Condition]
    ) -> RejectedClip | None:
        """The same window of the rejected clip, with the conditions that are `given` for the preferred one.

        What a task takes from a target's own file, such as its first frame or its sound, each has for itself.
        """
        if not (media := clip.rejected):
            return None
        header = self._header(media)
        start, bucket = preferred.start, preferred.bucket
        target = self._keys.target(header.applied_to(media), start, bucket, preferred.crop)
        if sound := self._sounds.get(media):
            assert not isinstance(sound, Rejected)
            given = {**given, AUDIO: sound_in_window(sound.sound, None, start, bucket, self._buckets.fps)}
        group = self._groups.setdefault(header.content_of(media), self._data.place(media.path))
        return RejectedClip(target, self._keys.conditions(target, given), group)

    def _header(self, media: Media) -> Header:
        header, sound = self._headers[media], self._sounds.get(media)
        if isinstance(header, Rejected):
            raise Rejected(str(header))
        if isinstance(sound, Rejected):
            raise Rejected(str(sound))
        return header


def shorter_span(span: Span, clip: Listed, rejected: MediaInfo) -> Span:
    """The preferred clip's span, which ends where that of the rejected clip does if that is sooner."""
    own = span_of(clip.segment, rejected)
    if own.start != span.start:
        raise Rejected("is not cut as the clip is; cut both to their segment, or neither")
    if (own.info.seconds or math.inf) >= (span.info.seconds or math.inf):
        return span
    return replace(span, info=replace(span.info, seconds=own.info.seconds))
