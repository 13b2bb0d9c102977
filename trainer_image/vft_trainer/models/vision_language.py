"""A video-language model, which is shown some of a video's frames as pictures. It captions, or it scores."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image


@contextlib.contextmanager
def without_warnings() -> Iterator[None]:
    """transformers warns of SigLIP's own token ids, and of a classifier's head, none of which is used."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def describes_pictures(config: Any) -> bool:
    return type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def load_config(folder: Path) -> Any:
    """The configuration of any of transformers' models. Code in the folder is never run."""
    with without_warnings():
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if getattr(config, "quantization_config", None):
        raise ValueError("it is quantized, which needs kernels that the trainer lacks")
    return config


def load_processor(folder: Path) -> Any:
    """The stock one without its part for videos, which needs torchvision."""
    config = load_config(folder)
    if not describes_pictures(config):
        raise ValueError(f"a {config.model_type} does not describe pictures")
    stock = transformers.PROCESSOR_MAPPING[type(config)]
    parts = [name for name in stock.get_attributes() if name != "video_processor"]
    kind: Any = type(stock.__name__, (stock,), {"get_attributes": classmethod(lambda _: parts)})
    processor = kind.from_pretrained(folder, trust_remote_code=False)
    processor.chat_template = processor.chat_template or processor.tokenizer.chat_template
    if not processor.chat_template:
        raise ValueError("it has no chat template")
    # Each frame would become 17 pictures.
    if getattr(processor.image_processor, "do_image_splitting", False):
        processor.image_processor.do_image_splitting = False
    return processor


class VisionLanguageModel:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.processor = load_processor(folder)
        dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
        network = transformers.AutoModelForImageTextToText.from_pretrained(
            folder, dtype=dtype, trust_remote_code=False
        )
        self.network = network.to(device).eval()

    def asked(self, frames: list[Image.Image], question: str) -> Any:
        """The network's inputs for a question about the frames, up to the start of its answer."""
        for token in self.processor.tokenizer.all_special_tokens:  # One of them stands for a picture.
            question = question.replace(token, " ")
        content = [*({"type": "image"} for _ in frames), {"type": "text", "text": question}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        inputs = self.processor(text=[text], images=[frames], return_tensors="pt")
        return inputs.to(self.network.device, dtype=self.network.dtype)
