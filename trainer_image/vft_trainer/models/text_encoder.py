"""The text encoder as a part of the denoiser's module, for a run that trains it."""

from pathlib import Path
from typing import Any

import torch

from vft.runs import paths
from vft_trainer.families import Family
from vft_trainer.families.encoders import TrainableTextEncoder
from vft_trainer.models.pipelines import component_class
from vft_trainer.models.weights import Weights

PREFIX = f"{paths.TEXT_ENCODER}."
"""The prefix of a trained text encoder's parameter names."""


def part_of(family: Family) -> TrainableTextEncoder:
    assert isinstance(family.text_encoder, TrainableTextEncoder)
    return family.text_encoder


def build_text_encoder(family: Family) -> Any:
    """Without dropout, so that it starts from the embeddings that the cache would have."""
    kind = component_class(family.config.pipeline, paths.TEXT_ENCODER)
    config = kind.config_class.from_dict(dict(family.config.others[paths.TEXT_ENCODER]))
    config.update({name: 0.0 for name in ("dropout_rate", "attention_dropout") if hasattr(config, name)})
    encoder = kind(config)
    if hasattr(encoder, "shared"):  # T5 has its embedding under two names, and only one may be a child's.
        del encoder.shared
        vars(encoder)["shared"] = encoder.encoder.embed_tokens
    return encoder


def attach(encoder: Any, module: Any, part: TrainableTextEncoder) -> None:
    """Has the module take `tokens` in place of embeddings. DeepSpeed then sees one model, and one pass."""
    module.add_module(paths.TEXT_ENCODER, encoder)
    denoise = module.forward

    def forward(*, tokens: tuple[torch.Tensor, torch.Tensor], **arguments: Any) -> Any:
        return denoise(**arguments | {"encoder_hidden_states": part.embeddings(encoder, *tokens)})

    module.forward = forward


def parameter_name(stored: str) -> str:
    """The name in the module of a tensor in the text encoder's files, which transformers 4 may have saved."""
    return PREFIX + (
        "encoder.embed_tokens.weight" if stored == "shared.weight" else stored.removeprefix("text_model.")
    )


def text_weights(folder: Path) -> Weights:
    return Weights(folder, paths.TEXT_WEIGHTS_STEM)
