"""The part of a family that knows how its denoiser is built and called."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import diffusers
import torch

from vft.spec.resolved_data import Data
from vft_trainer.families.part import Part, Tensors


@dataclass(frozen=True)
class DenoiserInput:
    """One batch, as its training task has put it together."""

    latents: torch.Tensor
    timestep: torch.Tensor
    """One for each example, or one for each token."""
    text: Tensors
    keywords: Tensors = field(default_factory=dict)
    """Further arguments, which are passed as they are."""
    references: Sequence[torch.Tensor] = ()
    """Clean latents, whose tokens follow the noisy ones."""
    audio: Tensors = field(default_factory=dict)
    """The sound's `noisy` latent, and for each example its `timestep` and whether it `is_heard`."""
    length_multiple: int | None = None
    """If it is set, a denoiser whose captions are ragged pads them, so that the number of tokens in its
    attention is a multiple of this. A mask hides the padding."""


@dataclass(frozen=True)
class TokenShare:
    """One rank's part of an example's tokens, under context parallelism."""

    video: slice
    text: slice
    text_tokens: int
    """The text tokens of the whole example. None of them counts unless the denoiser `has_joint_text`."""


class Denoiser(Part, ABC):
    """`module` is the diffusers module."""

    class_name: ClassVar[str]
    switches: ClassVar[tuple[str, ...]] = ()
    """The switches of its configuration that the family implements. A new run is refused for others."""
    variant: ClassVar[str | None] = None
    """Names a correction with which `prepare` makes the module predict otherwise than diffusers' does."""
    rotary_module: ClassVar[str | None] = None
    """A submodule whose output depends on nothing but the shape of the latents."""

    self_attention: ClassVar[str | None] = None
    """The name of each block's attention between all tokens. None if ranks cannot share an example."""
    has_joint_text: ClassVar[bool] = False
    """Whether the text's tokens take part in that attention, before the video's, and pass between blocks."""
    token_states: ClassVar[tuple[str, ...]] = ("hidden_states",)
    """The arguments of its entry blocks that have a state for each of the video's tokens."""
    output_layers: ClassVar[tuple[str, ...]] = ("proj_out",)
    """The last linear layers, after which the ranks that share an example join their tokens."""

    def module_class(self) -> Any:
        return getattr(diffusers, self.class_name)

    def prepare(self, module: Any) -> None:
        """Changes how an empty module computes, where training needs that. Its weights stay as they are."""

    def entry_blocks(self, module: Any) -> list[Any]:
        """The blocks whose states come from outside the blocks."""
        return self.blocks(module)[:1]

    def blocks(self, module: Any) -> list[Any]:
        """The units of recomputation and compilation."""
        return [layer for layer in module.modules() if type(layer).__name__ in module._repeated_blocks]

    @abstractmethod
    def arguments(self, module: Any, batch: DenoiserInput, data: Data) -> dict[str, Any]:
        """The keywords that the stock pipeline would pass."""

    def as_latents(self, prediction: torch.Tensor, shape: torch.Size) -> torch.Tensor:
        """Rearranges the module's output into a batch of latents of that shape."""
        return prediction

    def share_of(self, arguments: Mapping[str, Any], share: TokenShare) -> dict[str, Any]:
        """Cuts down those of a block's arguments that have a value for each token, but for its states."""
        return {}

    def constant(self, key: Hashable, build: Callable[[], Any]) -> Any:
        """Keeps a table that depends only on a shape and a device, and would else be built in every step."""
        if key not in self._constants:
            self._constants[key] = build()
        return self._constants[key]

    @cached_property
    def _constants(self) -> dict[Hashable, Any]:
        return {}
