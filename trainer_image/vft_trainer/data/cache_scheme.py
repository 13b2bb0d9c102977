"""Asks the family, once a scan, for what it decides about cache entries. Later stages need not load it."""

from vft.runfiles import CacheScheme, PinnedModel
from vft.spec import Bucket
from vft.spec.resolved import Data
from vft_trainer.data import footage
from vft_trainer.data.keys import short_digest
from vft_trainer.devices import DTYPES
from vft_trainer.families import Family, family_of
from vft_trainer.models.pin import files_of, fingerprint

_ACTIVATIONS_AT_ONCE, _GPU_BYTES = 16, 68e9
"""A generous count of a VAE's live activations and caches, in units of its largest; and 85% of 80 GB."""


def cache_scheme(model: PinnedModel, data: Data) -> CacheScheme:
    family = family_of(model)
    recipe = (family.name, family.recipe)
    vae = fingerprint(files_of(model, family.video_components))
    text_encoder = fingerprint(files_of(model, family.text_components))
    has_picture = family.takes_pictures and not family.keeps_first_frame
    single = [bucket for bucket in data.buckets if bucket.frames == 1]
    single = single or [bucket.but(frames=1) for bucket in data.buckets]
    return CacheScheme(
        latents=short_digest(recipe, vae, data.vae_precision, footage.VERSION, has_picture),
        texts=short_digest(recipe, text_encoder, data.text_precision, data.text_tokens),
        still_buckets=[bucket for bucket in single if family.nearest_bucket(bucket) == bucket],
        tiled_buckets=[each for each in dict.fromkeys(data.buckets + single) if is_tiled(family, data, each)],
    )


def is_tiled(family: Family, data: Data, bucket: Bucket) -> bool:
    """Never decided by the device at hand, since tiling changes the latent."""
    if data.vae_tiling != "auto":
        return data.vae_tiling == "always"
    return vae_bytes(family, data, bucket) > _GPU_BYTES


def vae_bytes(family: Family, data: Data, bucket: Bucket) -> int:
    """What encoding one clip takes, untiled."""
    return _ACTIVATIONS_AT_ONCE * family.vae_activation(bucket) * DTYPES[data.vae_precision].itemsize
