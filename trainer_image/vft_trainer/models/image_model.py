"""An image model of transformers, such as DINOv2 or SigLIP, which turns frames and texts into vectors."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
import transformers
from PIL import Image

from vft_trainer.decoding.media_info import Pixels
from vft_trainer.models.vision_language import describes_pictures, load_config, without_warnings

Vectors = npt.NDArray[np.float32]
"""A row of length 1 for each frame or text."""

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_USUAL_SIDE = 224


@dataclass(frozen=True)
class ImageInput:
    """How a model wants its pictures. Stock processors cut off the sides, where a subject may well be."""

    side: int
    mean: Sequence[float]
    std: Sequence[float]

    @classmethod
    def of(cls, folder: Path) -> "ImageInput":
        """Raises unless the folder's model makes features of a picture."""
        config = load_config(folder)
        kind = transformers.MODEL_MAPPING.get(type(config), None)
        sees = getattr(kind, "main_input_name", None) == "pixel_values" or hasattr(kind, "get_image_features")
        if not sees or describes_pictures(config) or hasattr(config, "num_frames"):
            raise ValueError(f"a {config.model_type} does not make features of single pictures")
        file = folder / "preprocessor_config.json"
        stated = json.loads(file.read_bytes()) if file.exists() else {}
        size = stated.get("crop_size") or stated.get("size")
        size = size or getattr(getattr(config, "vision_config", config), "image_size", _USUAL_SIDE)
        return cls(
            min(filter(None, size.values())) if isinstance(size, dict) else int(size),
            stated.get("image_mean", _IMAGENET_MEAN),
            stated.get("image_std", _IMAGENET_STD),
        )

    def tensor(self, frames: Pixels) -> torch.Tensor:
        size = self.side, self.side
        pictures = (Image.fromarray(frame).resize(size, Image.Resampling.BICUBIC) for frame in frames)
        squares = np.stack([np.asarray(picture) for picture in pictures])
        return torch.from_numpy((squares / 255 - self.mean) / self.std).float().permute(0, 3, 1, 2)


def load_tokenizer(folder: Path) -> Any:
    """Raises unless the folder's model also makes features of texts."""
    config = load_config(folder)
    if not hasattr(transformers.MODEL_MAPPING.get(type(config), None), "get_text_features"):
        raise ValueError(f"a {config.model_type} does not read text")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.model_max_length = config.text_config.max_position_embeddings
    return tokenizer


class ImageModel:
    """It works in fp32 on any device, so that a GPU's scores are a CPU's."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._input = ImageInput.of(folder)
        with without_warnings():
            network, loading = transformers.AutoModel.from_pretrained(
                folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        # They would be random. A classifier's weights lack only the pooler, which is not used.
        if absent := sorted(name for name in loading["missing_keys"] if not name.startswith("pooler.")):
            raise ValueError(f"its weights lack {absent[0]}")
        self._network = network.to(device).eval()
        self._device = device

    @torch.inference_mode()
    def of_frames(self, frames: Pixels) -> Vectors:
        pixels = self._input.tensor(frames).to(self._device)
        if hasattr(self._network, "get_image_features"):
            return _unit(self._network.get_image_features(pixel_values=pixels).pooler_output)
        hidden = self._network(pixel_values=pixels).last_hidden_state
        is_of_tokens = hidden.ndim == 3
        return _unit(hidden[:, 0] if is_of_tokens else hidden.mean(dim=(2, 3)))

    @torch.inference_mode()
    def of_tokens(self, tokens: torch.Tensor) -> Vectors:
        return _unit(self._network.get_text_features(input_ids=tokens.to(self._device)).pooler_output)


def _unit(features: torch.Tensor) -> Vectors:
    vectors: Vectors = torch.nn.functional.normalize(features, dim=-1).cpu().numpy()
    if not np.isfinite(vectors).all():
        raise ValueError("its features are not finite")
    return vectors
