"""Renders prompts with the stock pipeline, into which an export is loaded as its model card loads it."""

import functools
import logging
from collections.abc import Mapping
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
from vft_trainer.models.pipelines import Folders, assemble
from vft_trainer.models.placement import place_models
from vft_trainer.runtime.devices import DTYPES
from vft_trainer.sampling.files import Sample, Sound

log = logging.getLogger(__name__)


def _set_tiling(vae: Any, *, encoding: bool) -> None:
    """Has the VAE encode as in training, and decode in tiles, which leave seams, only for lack of memory."""
    decode = vae.decode
    needs_tiles = False

    def decode_in_tiles_if_need_be(*args: Any, **kwargs: Any) -> Any:
        nonlocal needs_tiles
        try:
            vae.use_tiling = needs_tiles
            return decode(*args, **kwargs)
        except torch.OutOfMemoryError:
            if needs_tiles:
                raise
        finally:
            vae.use_tiling = encoding
        log.info("Decoding in tiles, since the GPU has no room for whole frames")
        needs_tiles = True
        return decode_in_tiles_if_need_be(*args, **kwargs)

    vae.decode = decode_in_tiles_if_need_be
    vae.use_tiling = encoding


class Sampler:
    def __init__(
        self, family: Family, folders: Folders, recipe: Recipe, export: Path | None, device: torch.device
    ) -> None:
        """With no `export` it renders with the base model."""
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
        if export and recipe.lora_rank:
            family.load_loras(pipeline, export, recipe)
        for adjust in family.export.adjustments():
            if adjust.__name__ not in recipe.omitted_adjustments:
                adjust(pipeline)
        pipeline.set_progress_bar_config(disable=None, leave=False)
        _set_tiling(pipeline.vae, encoding=recipe.vae_tiled)
        place_models(pipeline, device)
        models = (model for model in pipeline.components.values() if isinstance(model, torch.nn.Module))
        layers = (layer for model in models for layer in model.modules() if isinstance(layer, LoraLayer))
        self._trained_scaling = {layer: dict(layer.scaling) for layer in layers}

    def render(self, prompt: Prompt, conditions: Mapping[str, Any], rendering: Rendering) -> Sample:
        recipe = self._recipe
        strength = 1 if prompt.strength is None else prompt.strength
        for layer, scaling in self._trained_scaling.items():
            layer.scaling = {adapter: strength * scale for adapter, scale in scaling.items()}
        options = {"num_inference_steps": rendering.steps} | self._format.guide(self.pipeline, rendering)
        (rendered,), *sounds = self.pipeline(
            prompt=prompt.text,
            generator=torch.Generator().manual_seed(prompt.seed or 0),
            output_type="np",
            return_dict=False,
            **self._format.call_settings(prompt.bucket(recipe.bucket), recipe.fps, recipe.text_tokens),
            **conditions,
            **{name: value for name, value in options.items() if value is not None},
        )
        waveform = sounds[0][0].float().cpu().numpy() if sounds else None
        if not np.isfinite(rendered).all() or (waveform is not None and not np.isfinite(waveform).all()):
            raise UserError("the pipeline's output is not finite")
        frames = (rendered.reshape(-1, *rendered.shape[-3:]) * 255).round().astype(np.uint8)
        if waveform is None:
            return Sample(frames)
        return Sample(frames, Sound(waveform, self.pipeline.vocoder.config.output_sampling_rate))
