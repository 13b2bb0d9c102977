"""Decodes an example's target and conditions, from the store of its set."""

from vft.runfiles import LOSS_MASK
from vft.spec.resolved_data import Data
from vft.store import OpenStore
from vft_trainer.data.example import Example
from vft_trainer.data.source import media_root
from vft_trainer.decoding.audio import Waveform, silence
from vft_trainer.decoding.media_info import MediaInfo, Pixels, Rejected
from vft_trainer.decoding.reader import MediaReader
from vft_trainer.families.encoders import AudioEncoder
from vft_trainer.families.tasks.base import Role

_DARKEST_MARK = 16


class ExampleReader:
    def __init__(self, data: Data, open_store: OpenStore) -> None:
        self._fps = data.fps
        stores = (open_store(media_root(each)) for each in data.all_sets)
        self._readers = [MediaReader(store, data.fps, data.decode_timeout_seconds) for store in stores]

    def target(self, example: Example) -> Pixels | MediaInfo:
        """Its frames; or the true length, if it is too short."""
        target = example.target
        return self._readers[example.set_index].decode_cropped(
            target.media, target.bucket, target.start, target.crop
        )

    def audio(self, example: Example, encoder: AudioEncoder) -> Waveform:
        """The sound that goes with its frames. A single frame has none."""
        target = example.target
        samples = encoder.samples(target.bucket, self._fps)
        if target.bucket.frames == 1:
            return silence(samples)
        return self._readers[example.set_index].decode_audio(
            target.media, target.start, samples, encoder.rate
        )

    def condition(self, example: Example, role: Role) -> Pixels:
        """A listed condition: one frame, or as many as the target, cut and cropped as that is."""
        condition = example.conditions[role.name]
        media = condition.media
        assert media
        bucket = example.bucket if role.is_video else example.bucket.but(frames=1)
        if condition.size:
            bucket = bucket.but(height=condition.size[0], width=condition.size[1])
        start = example.target.start if role.is_video else 0
        try:
            pixels = self._readers[example.set_index].decode_cropped(
                media,
                bucket,
                start,
                example.target.crop if role.is_video else None,
                background=0 if role.is_mask else 255,
            )
            if isinstance(pixels, MediaInfo) or (len(pixels) < bucket.frames and not role.is_mask):
                raise Rejected("has too few frames")
            if role.name == LOSS_MASK and pixels.max() < _DARKEST_MARK:
                raise Rejected("is black all over, so nothing would be learned; white marks what counts")
        except Rejected as rejection:
            raise Rejected(f"has a {role.noun}, {media.path}, that {rejection}") from rejection
        return pixels
