"""The example: all that one draw of training needs, from the scan to the batch."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TypeVar

from vft.spec import Bucket
from vft_trainer.decoding.crop import Crop
from vft_trainer.decoding.media import Media
from vft_trainer.runtime.hashing import short_digest

Size = tuple[int, int]
"""Height and width."""
Shape = tuple[Bucket, tuple[Size, ...]]
"""What examples must agree in to share a micro-batch: their bucket, and their references' sizes."""


@dataclass(frozen=True, slots=True)
class Target:
    """The frames that the denoiser learns to produce."""

    media: Media
    start: float
    """Seconds into the video."""
    bucket: Bucket
    key: str
    """The cache key of the target's latent."""
    crop: Crop | None = None
    is_mirrored: bool = False
    """Whether its pixels, and those of its example's conditions, are flipped from left to right."""


@dataclass(frozen=True, slots=True)
class Condition:
    """Something besides the caption that the training task is given."""

    media: Media | None
    """None if it is taken from the target's file."""
    key: str
    """The cache key of the condition's entry. That is the target's own if the entry is a combined one."""
    size: Size | None = None
    """The size of a reference picture, which has a shape of its own."""
    is_coloured: bool = False
    """Whether it is a mask of coloured labels, which are read as white."""
    is_inverted: bool = False
    """Whether it is a mask in which black marks what counts."""
    is_silent: bool = False
    """Whether it is sound of which the scan knows that nothing is heard."""
    sound_revision: int = 1
    """The revision in the SoundInfo of the condition's file."""

    @property
    def reading(self) -> list[str]:
        """What sets it apart from a file that is read in the plain way. Its key covers that."""
        ways = {
            "coloured": self.is_coloured,
            "inverted": self.is_inverted,
            f"sound revision {self.sound_revision}": self.sound_revision > 1,
        }
        return [way for way, is_so in ways.items() if is_so]


NO_CONDITIONS: Mapping[str, Condition] = MappingProxyType({})
"""Shared, since a scan may hold a million examples."""


@dataclass(frozen=True, slots=True)
class Caption:
    text: str
    key: str
    """The cache key of the caption's entry."""


@dataclass(frozen=True, slots=True)
class RejectedClip:
    """The clip to which an example is preferred. It has the entries that it would have as an example."""

    target: Target
    conditions: Mapping[str, Condition]
    group: str


@dataclass(frozen=True, slots=True)
class Example:
    target: Target
    caption: str
    text_key: str
    conditions: Mapping[str, Condition]
    """By role."""
    group: str
    """Examples are held out by group, so that none has a near copy on the other side."""
    weight: float = 1.0
    """Multiplies its loss."""
    set_index: int = 0
    """Which of the run's sets it is from."""
    repeats: int = 1
    """How often the example is drawn in an epoch."""
    other_captions: tuple[Caption, ...] = ()
    random_window_of: int | None = None
    """Numbers its clip, if that has several windows of which each draw takes one."""
    duplicates: str | None = None
    """Tells its near-duplicates: its `Appearance` if it has been analyzed, or any name that they all have."""
    held_out: bool = False
    """Whether it is never trained on."""
    measured: bool = False
    """Whether the held-out loss, or what stands in for it, is measured on it."""
    has_mirror: bool = False
    """Whether half of its draws take its mirror image. That is no example of its own, so the two are held
    out together."""
    rejected: RejectedClip | None = None
    """With this, the example is a pair."""

    @property
    def clips(self) -> tuple["Example", ...]:
        """The example itself, or for a pair the preferred and the rejected clip, each as an example alone."""
        if not (other := self.rejected):
            return (self,)
        alone = replace(self, rejected=None)
        return alone, replace(
            alone, target=other.target, conditions=other.conditions, group=other.group, measured=False
        )

    def as_filmed(self) -> "Example":
        """The example without any mirror image."""
        return replace(self, has_mirror=False) if self.has_mirror else self

    def mirrored(self) -> "Example":
        """The example's mirror image alone. A VAE is not symmetric, so it has cache entries of its own."""
        return replace(_mirrored(self), rejected=self.rejected and _mirrored(self.rejected), has_mirror=False)

    @property
    def sides(self) -> tuple["Example", ...]:
        """The example as it was filmed, and any mirror image. Each draw takes one of these."""
        return (self.as_filmed(), self.mirrored()) if self.has_mirror else (self,)

    @property
    def captions(self) -> tuple[Caption, ...]:
        """Each draw takes one of these. The held-out loss takes the first."""
        return Caption(self.caption, self.text_key), *self.other_captions

    @property
    def path(self) -> str:
        return path_at(self.target.media, self.target.start)

    @property
    def bucket(self) -> Bucket:
        return self.target.bucket

    @property
    def shape(self) -> Shape:
        return self.bucket, tuple(condition.size for condition in self.conditions.values() if condition.size)

    @property
    def latent_keys(self) -> list[str]:
        """The distinct cache keys of its clips' targets and conditions, and those of any mirror image."""
        keys = dict.fromkeys(
            key
            for clip in filter(None, [self, self.rejected])
            for key in (clip.target.key, *(condition.key for condition in clip.conditions.values()))
        )
        return [*keys, *map(_mirrored_key, keys)] if self.has_mirror else list(keys)

    def content_hash(self) -> int:
        """Covers what the user's files say of it, and nothing that a correction to decoding changes."""
        window = (self.target.media.identity, self.target.media.offset, self.target.start)
        listed = self.conditions.values()
        conditions = frozenset(
            (condition.media.identity, condition.is_inverted) for condition in listed if condition.media
        )
        captions = tuple(caption.text for caption in self.captions)
        rejected = self.rejected and self.rejected.target.media.identity
        return hash((window, conditions, captions, self.weight, self.repeats, rejected, self.has_mirror))

    def conditions_in(self, key: str) -> dict[str, Condition]:
        """The example's conditions that this cache entry holds."""
        return {role: condition for role, condition in self.conditions.items() if condition.key == key}


def path_at(media: Media, start: float) -> str:
    return f"{media.path}#t={start:.10g}" if start else media.path


def by_latent_key(examples: Iterable[Example]) -> dict[str, Example]:
    """For each cache entry of theirs, the first example, or mirror image, that it can be encoded from."""
    found: dict[str, Example] = {}
    for clip in (clip for example in examples for side in example.sides for clip in side.clips):
        for key in clip.latent_keys:
            found.setdefault(key, clip)
    return found


_Clip = TypeVar("_Clip", Example, RejectedClip)


def _mirrored(clip: _Clip) -> _Clip:
    return replace(
        clip,
        target=replace(clip.target, key=_mirrored_key(clip.target.key), is_mirrored=True),
        conditions={
            role: replace(condition, key=_mirrored_key(condition.key))
            for role, condition in clip.conditions.items()
        },
    )


def _mirrored_key(key: str) -> str:
    folder, name = posixpath.split(key)
    return f"{folder}/{short_digest(name, 'mirrored')}.safetensors"
