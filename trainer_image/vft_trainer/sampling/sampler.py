"""Renders prompts with the stock pipeline, into which an export is loaded as its model card loads it."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft.tuners.lora import LoraLayer

from vft.common.errors import UserError
from vft.runs.manifests import Recipe
from vft.spec.rendering import Prompt, Rendering
from vft_trainer.families import Family
from vft_trainer.models import single_file
from vft_trainer.models.denoiser import load_stock
from vft_trainer.models.lora_merging import FrozenLora, add_to_models
from vft_trainer.models.pipelines import Folders, assemble
from vft_trainer.models.placement import place_models
from vft_trainer.runtime.devices import DTYPES
from vft_trainer.runtime.hashing import seed_for
from vft_trainer.sampling.files import Sample, Sound
from vft_trainer.sampling.schedulers import set_schedulers

log = logging.getLogger(__name__)


def _set_tiling(vae: Any, *, encoding: bool) -> None:
    """Has the VAE encode as in training, and decode in tiles, which leave seams, only for lack of memory."""
    decode = vae.decode

    def decode_in_tiles_if_need_be(*args: Any, **kwargs: Any) -> Any:
        """Each sample tries whole frames first, or it would depend on the sizes of those before it."""
        try:
            with contextlib.suppress(torch.OutOfMemoryError):
                vae.use_tiling = False
                return decode(*args, **kwargs)
            log.info("Decoding in tiles, since the GPU has no room for whole frames")
            vae.use_tiling = True
            return decode(*args, **kwargs)
        finally:
            vae.use_tiling = encoding

    vae.decode = decode_in_tiles_if_need_be
    vae.use_tiling = encoding


class Sampler:
    def __init__(
        self,
        family: Family,
        folders: Folders,
        recipe: Recipe,
        export: Path | None,
        device: torch.device,
        stacked: Sequence[FrozenLora] = (),
    ) -> None:
        """With no `export` it renders with the base model. `stacked` has the rendering's `adapters`."""
        self._family = family
        self._device = device
        self._has_stacked = bool(stacked)
        self._format = family.export
        self._recipe = recipe
        exported = family.trained_components(recipe) if not recipe.lora_rank else []

        @functools.cache
        def folder(component: str) -> Path:
            return export / component if export and component in exported else folders(component)

        dtypes = dict.fromkeys(family.pipeline.components, DTYPES[recipe.precision])
        dtypes["vae"] = DTYPES[family.export.decoding_precision(recipe)]
        loaded = {}
        if (folder(name := family.config.denoiser_folder) / single_file.FILE_NAME).exists():
            weights = single_file.SingleFileWeights(folder(name), family)
            loaded[name] = load_stock(family.denoiser, weights, dtypes[name])
        self.pipeline = pipeline = assemble(family.pipeline, folder, dtypes, torch.device("cpu"), loaded)
        add_to_models(stacked, pipeline.components, device)
        if export and recipe.lora_rank:
            family.load_loras(pipeline, export, recipe)
        for adjust in family.export.adjustments():
            if adjust.__name__ not in recipe.omitted_adjustments:
                adjust(pipeline)
        pipeline.set_progress_bar_config(disable=None, leave=False)
        if not family.vae.is_always_tiled:
            _set_tiling(pipeline.vae, encoding=recipe.vae_tiled)
        place_models(pipeline, device)
        models = (model for model in pipeline.components.values() if isinstance(model, torch.nn.Module))
        layers = (layer for model in models for layer in model.modules() if isinstance(layer, LoraLayer))
        self._trained_scaling = {layer: dict(layer.scaling) for layer in layers}

    def render(self, prompt: Prompt, conditions: Mapping[str, Any], rendering: Rendering) -> Sample:
        assert self._has_stacked or not rendering.adapters, "the sampler was not given the stacked LoRAs"
        recipe = self._recipe
        if recipe.distilled_base:
            rendering = recipe.distilled_base.completed(rendering)
        strength = 1 if prompt.strength is None else prompt.strength
        for layer, scaling in self._trained_scaling.items():
            layer.scaling = {adapter: strength * scale for adapter, scale in scaling.items()}
        seed = prompt.seed or 0
        bucket = prompt.bucket(recipe.bucket)
        with self._set_up_for_one_sample(seed):
            pipeline = self.pipeline
            steps = set_schedulers(pipeline, rendering, self._family, seed)
            options = {"num_inference_steps": steps} | self._format.guide(pipeline, rendering)
            rendered, heard = self._family.pipeline.render(
                pipeline,
                prompt=prompt.text,
                generator=torch.Generator().manual_seed(seed),
                **self._format.call_settings(bucket, recipe.fps, recipe.text_tokens),
                **conditions,
                **{name: value for name, value in options.items() if value is not None},
            )
        sound = Sound(heard[0].float().cpu().numpy(), heard[1]) if heard else None
        if not np.isfinite(rendered).all() or (sound and not np.isfinite(sound.waveform).all()):
            raise UserError("the pipeline's output is not finite")
        # A pipeline that makes no stills was asked for a clip.
        frames = rendered.reshape(-1, *rendered.shape[-3:])[: bucket.frames]
        return Sample((frames * 255).round().astype(np.uint8), sound)

    @contextlib.contextmanager
    def _set_up_for_one_sample(self, seed: int) -> Iterator[None]:
        """Puts back the scheduler and any guider, and seeds what draws noise without the call's generator."""
        stock = {name: getattr(self.pipeline, name) for name in self._family.pipeline.others}
        gpus = [self._device] if self._device.type == "cuda" else []
        try:
            with torch.random.fork_rng(gpus):
                torch.default_generator.manual_seed(other_seed := seed_for(seed, "without a generator"))
                if gpus:
                    torch.cuda.manual_seed(other_seed)
                yield
        finally:
            for name, component in stock.items():
                setattr(self.pipeline, name, component)
