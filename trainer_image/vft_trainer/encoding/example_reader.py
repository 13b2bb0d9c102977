"""Decodes an example's target and conditions, from the store of its set."""

from dataclasses import replace

import numpy as np

from vft.runs.cache_scheme import LOSS_MASK
from vft.spec.resolved_data import Data
from vft.store import OpenStore
from vft_trainer.data.example import Example
from vft_trainer.data.set_readers import SetReaders
from vft_trainer.decoding.audio import Waveform, silence
from vft_trainer.decoding.masks import whitened
from vft_trainer.decoding.media import Media
from vft_trainer.decoding.media_info import WHITE, MediaInfo, Pixels, Rejected
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.families.encoders import AudioEncoder
from vft_trainer.families.tasks.base import AUDIO, Role

_DARKEST_MARK = 16
_GREY = 128


class ExampleReader:
    def __init__(self, data: Data, open_store: OpenStore) -> None:
        self._fps = data.fps
        self._sets = data.all_sets
        self._readers = SetReaders(data, open_store)

    def target(self, example: Example) -> Pixels | MediaInfo:
        """Its frames; or the true length, if it is too short."""
        target = example.target
        if target.media.is_blank:
            return np.full((*target.bucket.shape, 3), _GREY, np.uint8)
        reader, media = self._locate(example, target.media)
        frames = reader.decode_cropped(media, target.bucket, target.start, target.crop)
        return frames if isinstance(frames, MediaInfo) else _as_shown(frames, example)

    def audio(self, example: Example, encoder: AudioEncoder) -> Waveform:
        """The sound that goes with its frames, from a listed file or its own. A single frame has none."""
        target = example.target
        samples = encoder.samples(target.bucket, self._fps)
        if target.bucket.frames == 1 or target.media.is_blank:
            return silence(samples)
        listed = example.conditions[AUDIO].media
        reader, media = self._locate(example, listed or target.media)
        try:
            sound = reader.decode_audio(media, target.start, samples, encoder.rate)
        except Rejected as rejection:
            if listed:
                raise Rejected(f"has a sound file, {listed.path}, that {rejection}") from rejection
            raise
        return sound[::-1].copy() if target.is_mirrored else sound  # Left and right change places.

    def condition(self, example: Example, role: Role) -> Pixels:
        """A listed condition: one frame, or as many as the target, cut and cropped as that is."""
        condition = example.conditions[role.name]
        media = condition.media
        assert media
        bucket = role.shape_beside(example.bucket)
        if condition.size:
            bucket = bucket.but(height=condition.size[0], width=condition.size[1])
        start = example.target.start if role.is_video else 0
        crop = example.target.crop if role.is_video else None
        reader, stored = self._locate(example, media)
        try:
            pixels = reader.decode_cropped(
                stored, bucket, start, crop, background=0 if role.is_mask else WHITE
            )
            if isinstance(pixels, MediaInfo) or (len(pixels) < bucket.frames and not role.is_mask):
                raise Rejected("has too few frames")
            pixels = whitened(pixels) if condition.is_coloured else pixels
            pixels = WHITE - pixels if condition.is_inverted else pixels
            faintest = _DARKEST_MARK if role.name == LOSS_MASK else _GREY  # Inpainting knows no grey.
            if role.marks_what_is_learned and pixels.max() < faintest:
                ground, mark = ("white", "black") if condition.is_inverted else ("black", "white")
                raise Rejected(
                    f"is {ground} all over the window's crop, so nothing would be learned; {mark} marks what"
                    " counts"
                )
        except Rejected as rejection:
            raise Rejected(f"has a {role.noun}, {media.path}, that {rejection}") from rejection
        return _as_shown(pixels, example)

    def picture(self, example: Example, role: Role) -> Pixels:
        """A condition of one frame: the listed picture, or else the target's own first frame."""
        if example.conditions[role.name].media:
            frames: Pixels | MediaInfo = self.condition(example, role)
        else:
            first = replace(example.target, bucket=example.bucket.but(frames=1))
            frames = self.target(replace(example, target=first))
        if isinstance(frames, MediaInfo):
            raise Rejected("has no first frame")
        picture: Pixels = frames[0]
        return picture

    def _locate(self, example: Example, media: Media) -> tuple[MediaReader, Media]:
        return self._readers.locate(self._sets[example.set_index], media)


def _as_shown(pixels: Pixels, example: Example) -> Pixels:
    """Flips a mirror image's pixels. That comes after cropping, so that a clip and its conditions agree."""
    return np.flip(pixels, axis=2).copy() if example.target.is_mirrored else pixels
