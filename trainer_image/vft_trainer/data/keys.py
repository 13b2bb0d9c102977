"""Cache keys. They cover all that decides an entry's tensors, and a CPU can work each one out."""

from vft.runfiles import Run
from vft.spec import Bucket
from vft_trainer.data import video
from vft_trainer.digest import digest
from vft_trainer.families import family_of
from vft_trainer.models.pin import files_of, fingerprint


class CacheKeys:
    def __init__(self, run: Run) -> None:
        family, data = family_of(run.model), run.spec.data
        recipe = (family.name, family.recipe, data.encoder_precision)
        vae = fingerprint(files_of(run.model, family.video_components))
        text_encoder = fingerprint(files_of(run.model, family.text_components))
        self._latents = f"v1/latents/{digest(recipe, vae, video.VERSION, float(data.fps))[:32]}"
        self._texts = f"v1/texts/{digest(recipe, text_encoder, family.text_length)[:32]}"
        self._drops_captions = run.spec.train.caption_dropout > 0

    def latent(self, identity: str, bucket: Bucket) -> str:
        return f"{self._latents}/{bucket}/{digest(identity)[:32]}.safetensors"

    def text(self, caption: str) -> str:
        return f"{self._texts}/{digest(caption)[:32]}.safetensors"

    def extra_texts(self) -> dict[str, str]:
        """Captions that no clip has, by their keys. A dropped caption is the empty prompt, not zeros."""
        return {self.text(""): ""} if self._drops_captions else {}
