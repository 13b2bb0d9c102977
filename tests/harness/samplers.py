"""Samplers of toys that no run has trained, and other people's LoRAs for them."""

import safetensors.torch
import torch

from tests.harness.reference import CPU
from tests.harness.toys import TOYS
from vft.runs.manifests import Recipe
from vft.spec import Bucket
from vft.spec.model import Model
from vft.spec.rendering import Prompt, Rendering
from vft.store import open_store
from vft_trainer.families import family_of
from vft_trainer.models.denoiser import build_stock
from vft_trainer.models.lora_pins import read_pinned_loras
from vft_trainer.models.lora_reader import linear_shapes
from vft_trainer.models.pin import pin
from vft_trainer.models.sources import StoredSource
from vft_trainer.sampling.checks import check_rendering
from vft_trainer.sampling.sampler import Sampler


class ToyModel:
    def __init__(self, name, folder):
        toy = TOYS[name]
        self.folder = folder
        model = Model.model_validate({"source": str(folder)} | toy.model)
        self.family = family_of(pin(StoredSource(open_store(str(folder)), hashed=False), model))
        self.recipe = Recipe(
            model=model,
            precision="fp32",
            vae_precision="fp32",
            bucket=Bucket(**dict(zip(("frames", "height", "width"), toy.bucket, strict=True))),
            fps=8,
            text_tokens=toy.data.get("textTokens", self.family.limits.defaults.text_tokens),
        )

    def pinned(self, *adapters, earlier=()):
        rendering = Rendering.model_validate({"adapters": list(adapters) or None})
        return check_rendering(rendering, self.family, open_store, earlier, has_lora=True)

    def sampler(self, *adapters, precision="fp32", device=CPU):
        stacked = read_pinned_loras(self.pinned(*adapters), self.family, open_store)
        recipe = self.recipe.but(precision=precision)
        return Sampler(self.family, self.folder.joinpath, recipe, None, device, stacked)

    def plain_lora(self, file):
        """Saves a random LoRA for each linear layer of the denoiser, and gives it as a stacked LoRA."""
        generator, tensors = torch.Generator().manual_seed(0), {}
        for name, (rows, columns) in linear_shapes(build_stock(self.family.denoiser)).items():
            tensors[f"{name}.lora_A.weight"] = 0.1 * torch.randn(2, columns, generator=generator)
            tensors[f"{name}.lora_B.weight"] = 0.1 * torch.randn(rows, 2, generator=generator)
        return saved(file, tensors)


def saved(file, tensors):
    file.parent.mkdir(exist_ok=True)
    safetensors.torch.save_file(tensors, file)
    return {"source": str(file)}


def rendered(sampler, conditions=None, /, *, seed=0, **rendering):
    settings = Rendering.model_validate({"guidanceScale": 1} | rendering)
    return sampler.render(Prompt(text="a red disc", seed=seed), conditions or {}, settings).frames
