"""What the families that read captions with Qwen2.5-VL share."""

import re
from typing import Any

import transformers

PROCESSORS = ("processor", "text_processor")
"""The components that `load_processor` opens."""
_PICTURE_TOKEN = re.compile(r"<\|(image_pad|video_pad)\|>")
"""In a caption this is text. The encoder would take it for a picture's place, and fail."""


def restore_positions(pipeline: Any) -> None:
    """Gives Qwen2.5-VL the positions of transformers 4.57, with which the denoiser was trained.

    Version 5 counts a picture's tokens, and any padding, as if they were words.
    """

    def with_positions(model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        ids, mask, grids = kwargs["input_ids"], kwargs["attention_mask"], kwargs.get("image_grid_thw")
        is_picture = (ids == model.config.image_token_id).int()
        positions, _ = model.model.get_rope_index(ids, is_picture, grids, attention_mask=mask)
        return args, kwargs | {"position_ids": positions.masked_fill(mask == 0, 1)}

    pipeline.text_encoder.register_forward_pre_hook(with_positions, with_kwargs=True)


def load_processor(folder: Any, **options: Any) -> Any:
    """Qwen2-VL's stock processor without its part for videos, which alone needs torchvision."""

    class PictureProcessor(transformers.Qwen2VLProcessor):  # type: ignore[misc]
        def __init__(self, image_processor: Any, tokenizer: Any, chat_template: Any = None) -> None:
            super().__init__(image_processor, tokenizer, chat_template=chat_template)

    return PictureProcessor.from_pretrained(folder, **options)


def cut_to(tokens: int, tokenizer: Any, caption: str) -> str:
    """The editing pipelines do not cut a long caption: Qwen's would take any memory, and LongCat's fails."""
    caption = _PICTURE_TOKEN.sub(r"<| \1|>", caption)
    ids = tokenizer(caption, add_special_tokens=False, verbose=False).input_ids
    return caption if len(ids) <= tokens else str(tokenizer.decode(ids[:tokens]))
