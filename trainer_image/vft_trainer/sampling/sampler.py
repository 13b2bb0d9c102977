"""The stock pipeline, with an export loaded by the very lines that its model card gives."""

import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vft.errors import UserError
from vft.runfiles import Recipe
from vft.spec import Bucket
from vft.spec.model import Prompt, Rendering
from vft.store import Store, split
from vft_trainer.data import pictures
from vft_trainer.data.footage import Pixels, Rejected
from vft_trainer.devices import DTYPES
from vft_trainer.families import Family
from vft_trainer.models.pipelines import Folders, assemble

log = logging.getLogger(__name__)

_MOST_OF_A_GPU_FOR_WEIGHTS = 0.5


def first_frame(
    prompt: Prompt, family: Family, bucket: Bucket, stores: Callable[[str], Store]
) -> Pixels | None:
    """Cropped as training crops. Refuses a prompt that does not suit the task."""
    if (prompt.image is not None) != family.takes_pictures:
        problem = "needs an image" if family.takes_pictures else "cannot have an image"
        raise UserError(f"the prompt {prompt.text[:60]!r} {problem}, since the task is {family.task}")
    if prompt.image is None:
        return None
    folder, name = split(prompt.image)
    store = stores(folder)
    try:
        return pictures.decode(store.open(store.stat(name)), bucket)
    except Rejected as rejection:
        raise UserError(f"the image {prompt.image} {rejection}") from rejection


def _set_tiling(vae: Any, *, encoding: bool) -> None:
    """A prompt's picture is encoded as in training. Tiles leave seams, so decoding first tries without."""
    decode, needs_tiles = vae.decode, False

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

    vae.decode, vae.use_tiling = decode_in_tiles_if_need_be, encoding


class Sampler:
    def __init__(
        self, family: Family, folders: Folders, recipe: Recipe, export: Path | None, device: torch.device
    ) -> None:
        """With no `export` it is the base model."""
        self._family, self._recipe = family, recipe

        def folder(component: str) -> Path:
            is_trained = export and not recipe.lora_rank and component == family.denoiser
            return export / component if export and is_trained else folders(component)

        dtypes = dict.fromkeys(family.components, DTYPES[recipe.precision])
        dtypes["vae"] = DTYPES[family.decoding_precision(recipe)]
        self.pipeline = pipeline = assemble(family, folder, dtypes, torch.device("cpu"))
        if export and recipe.lora_rank:
            exec(
                "\n".join(family.lora_lines(recipe.lora_rank)), {"pipeline": pipeline, "export": str(export)}
            )
        pipeline.set_progress_bar_config(disable=None, leave=False)
        _set_tiling(pipeline.vae, encoding=recipe.vae_tiled)
        if device.type == "cuda":
            models = [each for each in pipeline.components.values() if isinstance(each, torch.nn.Module)]
            weights = sum(parameter.nbytes for model in models for parameter in model.parameters())
            if weights > _MOST_OF_A_GPU_FOR_WEIGHTS * torch.cuda.get_device_properties(device).total_memory:
                pipeline.enable_model_cpu_offload(device=device)
            else:
                pipeline.to(device)

    def render(self, prompt: Prompt, picture: Pixels | None, rendering: Rendering) -> Pixels:
        recipe, is_qwen = self._recipe, "true_cfg_scale" in inspect.signature(self.pipeline).parameters
        wishes: dict[str, Any] = {
            "image": None if picture is None else Image.fromarray(picture[0]),
            "num_inference_steps": rendering.steps,
            "true_cfg_scale" if is_qwen else "guidance_scale": rendering.guidance_scale,
            # Without one, Qwen-Image turns guidance off.
            "negative_prompt": rendering.negative_prompt or (" " if is_qwen else None),
        }
        ((drawn,),) = self.pipeline(
            prompt=prompt.text,
            generator=torch.Generator().manual_seed(prompt.seed),
            output_type="np",
            return_dict=False,
            **self._family.call_settings(recipe.bucket, recipe.fps, recipe.text_tokens),
            **{name: value for name, value in wishes.items() if value is not None},
        )
        if not np.isfinite(drawn).all():
            raise UserError("the pipeline's output is not finite")
        frames: Pixels = (drawn.reshape(-1, *drawn.shape[-3:]) * 255).round().astype(np.uint8)
        return frames
