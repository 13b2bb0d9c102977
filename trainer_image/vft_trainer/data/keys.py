"""Cache keys. They cover all that decides an entry's tensors, and a CPU can work each one out."""

from collections.abc import Iterable

from vft import cache
from vft.runfiles import Run
from vft.spec import Bucket
from vft.spec.resolved import Data
from vft.store import absolute
from vft_trainer.data import footage
from vft_trainer.data.layouts.files import media_root
from vft_trainer.data.media import Media
from vft_trainer.data.samples import Sample
from vft_trainer.devices import DTYPES
from vft_trainer.digest import digest
from vft_trainer.families import Family, family_of
from vft_trainer.models.pin import files_of, fingerprint

_ACTIVATIONS_AT_ONCE, _GPU_BYTES = 16, 68e9
"""A generous count of a VAE's live activations and caches, in units of its largest; and 85% of 80 GB."""


def _name(*parts: object) -> str:
    return digest(*parts)[:32]


def is_tiled(family: Family, data: Data, bucket: Bucket) -> bool:
    """Never decided by the device at hand, since tiling changes the latent."""
    if data.vae_tiling != "auto":
        return data.vae_tiling == "always"
    return vae_bytes(family, data, bucket) > _GPU_BYTES


def vae_bytes(family: Family, data: Data, bucket: Bucket) -> int:
    """What encoding one clip takes, untiled."""
    return _ACTIVATIONS_AT_ONCE * family.vae_activation(bucket) * DTYPES[data.vae_precision].itemsize


class CacheKeys:
    def __init__(self, run: Run) -> None:
        family, self._data = family_of(run.model), run.spec.data
        self._family, recipe, data = family, (family.name, family.recipe), self._data
        vae = fingerprint(files_of(run.model, family.video_components))
        text_encoder = fingerprint(files_of(run.model, family.text_components))
        has_picture = family.takes_pictures and not family.keeps_first_frame
        self._latent_recipe = _name(recipe, vae, data.vae_precision, footage.VERSION, has_picture)
        self.text_recipe = _name(recipe, text_encoder, data.text_precision, data.text_tokens)
        self._drops_captions = run.spec.train.caption_dropout > 0
        self.scans = f"{cache.SCANS}/{_name(absolute(media_root(self._data)))}"
        self.receipt = f"{self.scans}/{cache.RECEIPTS}/{_name(self._latent_recipe, self.text_recipe)}.json"
        self.sample_list = f"{cache.LISTS}/{_name(absolute(run.spec.storage.output))}.json"

    def latent(self, media: Media, start: float, picture: Media | None, bucket: Bucket) -> str:
        timing = (float(start), float(self._data.fps) if bucket.frames > 1 else None)
        shape = f"{bucket}-tiled" if is_tiled(self._family, self._data, bucket) else bucket
        sources = [(each.identity, each.offset) for each in (media, picture) if each]
        return f"{cache.LATENTS}/{self._latent_recipe}/{shape}/{_name(sources, timing)}.safetensors"

    def setback(self, latent_key: str) -> str:
        """Has the time limit in it, so that raising the limit gives the clip another try."""
        return f"{latent_key.removesuffix('.safetensors')}.setback-{self._data.decode_timeout_seconds}s.json"

    def text(self, caption: str) -> str:
        return f"{cache.TEXTS}/{self.text_recipe}/{_name(caption)}.safetensors"

    def captions(self, samples: Iterable[Sample]) -> dict[str, str]:
        """All that training will read, by their keys. A dropped caption is the empty prompt, not zeros."""
        captions = {sample.text_key: sample.caption for sample in samples}
        if self._drops_captions:
            captions[self.text("")] = ""
        return captions
