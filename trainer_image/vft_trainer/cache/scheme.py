"""Asks the family, once a scan, for what it decides about cache entries. Later stages need not load it."""

from collections.abc import Iterable

from vft.runs.cache_scheme import CacheScheme, ConditionScheme
from vft.runs.pinned_model import PinnedModel
from vft.spec import Bucket
from vft.spec.resolved_data import Data
from vft_trainer.data.buckets import single_frame
from vft_trainer.decoding import media_info
from vft_trainer.families import Family
from vft_trainer.families.encoders import Vae
from vft_trainer.families.tasks.base import REFERENCE, Role
from vft_trainer.models.identity import fingerprint
from vft_trainer.runtime.devices import DTYPES
from vft_trainer.runtime.hashing import short_digest

_ACTIVATIONS_AT_ONCE = 16
"""A generous count of a VAE's live activations and caches, in units of its largest."""
_GPU_BYTES = 68e9
"""85% of 80 GB."""


def cache_scheme(model: PinnedModel, family: Family, roles: Iterable[Role], data: Data) -> CacheScheme:
    def encoder(components: Iterable[str], *settings: object) -> str:
        files = fingerprint(model.files_of(components, with_spare=True))
        return short_digest((family.encoders_of or family.name, family.encoder_version), files, *settings)

    def video_encoder(components: Iterable[str], content: object) -> str:
        return encoder(["vae", *components], data.vae_precision, media_info.VERSION, content)

    task = family.task
    text = family.text_encoder
    conditions = {
        role.name: ConditionScheme(
            encoder=video_encoder(
                role.encoder.components,
                (task.name, REFERENCE if role.is_reference else role.name)
                + ((role.downscale,) if role.downscale > 1 else ()),
            ),
            is_video=role.is_video,
            is_from_target=role.is_from_target,
            joined_to=role.joined_to,
        )
        for role in roles
    }
    # The content of a target's entry is named by a flag: whether it also holds a first frame.
    combined = None
    if task.name == "imageToVideo":
        first_frame = task.roles[0]
        combined = video_encoder(first_frame.encoder.components, first_frame.target_frames is not None)
    single = list(
        dict.fromkeys(bucket for data_set in data.all_sets for bucket in single_frame(data_set.buckets))
    )
    return CacheScheme(
        latents=video_encoder([], False),
        texts=encoder(text.components, data.text_precision, data.text_tokens, *filter(None, [text.variant])),
        roles_in_texts=[role.name for role in family.shown_roles],
        conditions=conditions,
        combined=combined,
        still_buckets=[bucket for bucket in single if family.limits.nearest_bucket(bucket) == bucket],
        tiled_buckets=[
            bucket for bucket in dict.fromkeys(data.buckets + single) if is_tiled(family.vae, data, bucket)
        ],
    )


def is_tiled(vae: Vae, data: Data, bucket: Bucket) -> bool:
    """Whether the VAE tiles a bucket. The device at hand has no say, since tiling changes the latent."""
    if vae.is_always_tiled:
        return True
    if data.vae_tiling != "auto":
        return data.vae_tiling == "always"
    return vae_bytes(vae, data, bucket) > _GPU_BYTES


def vae_bytes(vae: Vae, data: Data, bucket: Bucket) -> int:
    """The memory that encoding one clip takes, untiled."""
    return _ACTIVATIONS_AT_ONCE * vae.largest_activation(bucket) * DTYPES[data.vae_precision].itemsize
