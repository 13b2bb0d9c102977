"""The weights that a run starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from vft_trainer.models.lora_merging import FrozenLora, change_to
from vft_trainer.models.text_encoder import parameter_name
from vft_trainer.models.weights import AdaptedWeights, Weights, WeightSource


@dataclass(frozen=True)
class BaseWeights:
    denoisers: Mapping[str, Weights]
    """The denoisers that the run trains, by their folders."""
    text_encoder: Weights | None
    """The text encoder, if the run trains it."""
    adapters: Sequence[FrozenLora] = ()
    """The LoRAs of `model.adapters`, which every model of the run has beneath it."""

    def of_module(self, folder: str) -> WeightSource:
        """The weights of that denoiser's module, under the names that the module has for them."""
        denoiser = self.denoisers[folder]
        base = _WithTextEncoder(denoiser, self.text_encoder) if self.text_encoder else denoiser
        contents = [(lora.of_module(folder), lora.strength) for lora in self.adapters]
        return AdaptedWeights(base, partial(change_to, contents)) if contents else base


class _WithTextEncoder:
    """The weights of a module that has the text encoder attached."""

    def __init__(self, denoiser: WeightSource, text_encoder: Weights) -> None:
        self._denoiser = denoiser
        self._text_encoder = text_encoder
        self._stored = {parameter_name(name): name for name in text_encoder.shapes}

    def __contains__(self, name: str) -> bool:
        return name in self._stored or name in self._denoiser

    def read(self, name: str, shape: torch.Size | None = None) -> torch.Tensor:
        if name in self._stored:
            return self._text_encoder.read(self._stored[name], shape)
        return self._denoiser.read(name, shape)
