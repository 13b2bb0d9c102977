"""Cache keys. They cover all that decides an entry's tensors, and a CPU can work each one out."""

from collections.abc import Iterable

from vft import cache
from vft.runfiles import Run
from vft.spec import Bucket
from vft.store import absolute
from vft_trainer.data.layouts.files import media_root
from vft_trainer.data.media import Media
from vft_trainer.data.samples import Sample
from vft_trainer.digest import digest


def short_digest(*parts: object) -> str:
    return digest(*parts)[:32]


class CacheKeys:
    def __init__(self, run: Run) -> None:
        self._data = run.spec.data
        self._scheme = scheme = run.scheme()
        self._drops_captions = run.spec.train.caption_dropout > 0
        self.scans = f"{cache.SCANS}/{short_digest(absolute(media_root(self._data)))}"
        self.receipt = f"{self.scans}/{cache.RECEIPTS}/{short_digest(scheme.latents, scheme.texts)}.json"
        self.sample_list = f"{cache.LISTS}/{short_digest(absolute(run.spec.storage.output))}.json"

    def latent(self, media: Media, start: float, picture: Media | None, bucket: Bucket) -> str:
        timing = (float(start), float(self._data.fps) if bucket.frames > 1 else None)
        shape = f"{bucket}-tiled" if bucket in self._scheme.tiled_buckets else bucket
        sources = [(each.identity, each.offset) for each in (media, picture) if each]
        return f"{cache.LATENTS}/{self._scheme.latents}/{shape}/{short_digest(sources, timing)}.safetensors"

    def setback(self, latent_key: str) -> str:
        """Has the time limit in it, so that raising the limit gives the clip another try."""
        return f"{latent_key.removesuffix('.safetensors')}.setback-{self._data.decode_timeout_seconds}s.json"

    def text(self, caption: str) -> str:
        return f"{cache.TEXTS}/{self._scheme.texts}/{short_digest(caption)}.safetensors"

    def captions(self, samples: Iterable[Sample]) -> dict[str, str]:
        """All that training will read, by their keys. A dropped caption is the empty prompt, not zeros."""
        captions = {sample.text_key: sample.caption for sample in samples}
        if self._drops_captions:
            captions[self.text("")] = ""
        return captions
