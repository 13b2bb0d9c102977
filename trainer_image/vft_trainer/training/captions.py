"""What the denoiser's module is given for a caption: its cached embeddings, or its tokens."""

import threading
from collections.abc import Callable
from typing import Any

from vft_trainer.data.example import Caption
from vft_trainer.families.encoders import TrainableTextEncoder
from vft_trainer.families.part import Tensors

ReadCaption = Callable[[Caption], Tensors]


def tokenizing(part: TrainableTextEncoder, tokenizer: Any, tokens: int) -> ReadCaption:
    lock = threading.Lock()  # A tokenizer keeps the padding of its last call, and batches load on threads.

    def read(caption: Caption) -> Tensors:
        with lock:
            return part.tokenized(tokenizer, caption.text, tokens)

    return read
