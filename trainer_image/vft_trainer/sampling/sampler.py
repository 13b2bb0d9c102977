"""The stock pipeline, with an export loaded by the very lines that its model card gives."""

import inspect
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vft.errors import UserError
from vft.runfiles import Recipe
from vft.spec.model import Prompt, Rendering
from vft_trainer.decoding.media_info import Pixels
from vft_trainer.families.base import StockPipeline
from vft_trainer.families.export import ExportFormat
from vft_trainer.models.pipelines import Folders, assemble
from vft_trainer.models.placement import place_models
from vft_trainer.runtime.devices import DTYPES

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
        self,
        stock: StockPipeline,
        export_format: ExportFormat,
        folders: Folders,
        recipe: Recipe,
        export: Path | None,
        device: torch.device,
    ) -> None:
        """With no `export` it renders with the base model."""
        self._call_settings = export_format.call_settings(recipe.bucket, recipe.fps, recipe.text_tokens)

        def folder(component: str) -> Path:
            is_trained = not recipe.lora_rank and component == export_format.denoiser_folder
            return export / component if export and is_trained else folders(component)

        dtypes = dict.fromkeys(stock.components, DTYPES[recipe.precision])
        dtypes["vae"] = DTYPES[export_format.decoding_precision(recipe)]
        self.pipeline = pipeline = assemble(stock, folder, dtypes, torch.device("cpu"))
        if export and recipe.lora_rank:
            lines = export_format.lora_lines(recipe.lora_rank)
            exec("\n".join(lines), {"pipeline": pipeline, "export": str(export)})
        pipeline.set_progress_bar_config(disable=None, leave=False)
        _set_tiling(pipeline.vae, encoding=recipe.vae_tiled)
        place_models(pipeline, device)

    def render(self, prompt: Prompt, conditions: Mapping[str, Image.Image], rendering: Rendering) -> Pixels:
        is_qwen = "true_cfg_scale" in inspect.signature(self.pipeline).parameters
        options: dict[str, Any] = {
            "num_inference_steps": rendering.steps,
            "true_cfg_scale" if is_qwen else "guidance_scale": rendering.guidance_scale,
            # Without one, Qwen-Image turns guidance off.
            "negative_prompt": rendering.negative_prompt or (" " if is_qwen else None),
        }
        ((rendered,),) = self.pipeline(
            prompt=prompt.text,
            generator=torch.Generator().manual_seed(prompt.seed),
            output_type="np",
            return_dict=False,
            **self._call_settings,
            **conditions,
            **{name: value for name, value in options.items() if value is not None},
        )
        if not np.isfinite(rendered).all():
            raise UserError("the pipeline's output is not finite")
        frames: Pixels = (rendered.reshape(-1, *rendered.shape[-3:]) * 255).round().astype(np.uint8)
        return frames
