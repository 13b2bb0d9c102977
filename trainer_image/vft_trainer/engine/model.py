"""A denoiser as a method's loss calls it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from vft.spec.resolved import Train
from vft.spec.resolved_data import Data
from vft_trainer.engine.context_group import ContextGroup
from vft_trainer.engine.context_parallel import own_timesteps, share_examples
from vft_trainer.families import Family
from vft_trainer.families.tasks.base import Inputs
from vft_trainer.models.denoiser import build_empty
from vft_trainer.runtime.cudnn import TILE, attends_with_cudnn


@dataclass(frozen=True)
class ModelPlan:
    """One of a method's named models. Each gets a module of its own, so none has an adapter to switch."""

    family: Family
    """Its parts are those of the denoiser on which the model is built."""
    train: Train
    """The run's settings, with any adapter, optimizer or learning rate of the model's own."""
    kind: Literal["exported", "trained", "frozen"] = "exported"
    """An exported model is trained too. A frozen one is the base model, without an adapter."""

    @property
    def is_trained(self) -> bool:
        return self.kind != "frozen"

    @property
    def base(self) -> str:
        """The folder of the denoiser on which the model is built."""
        return self.family.config.denoiser_folder

    @property
    def frozen_weights(self) -> tuple[str | None, ...]:
        """Models for which this is equal hold only one copy of the weights that they do not train."""
        return self.base, self.train.precision, self.train.base_precision

    def empty_model(self, data: Data, device: torch.device, context: ContextGroup) -> "Model":
        """The model without weights, prepared for this rank's share of each example."""
        module = build_empty(self.family, self.train, is_trained=self.is_trained)
        share_examples(self.family.denoiser, module, context)
        return Model(self, data, module, device, context)


@dataclass(frozen=True)
class Prediction:
    target: torch.Tensor
    """The prediction of the view's target, in the run's precision."""
    others: list[torch.Tensor]
    """The predictions of the conditions that are noised too, such as the sound."""


@dataclass(frozen=True)
class Model:
    plan: ModelPlan
    data: Data
    module: Any
    device: torch.device
    context: ContextGroup = field(default_factory=ContextGroup)
    """The ranks for which the module was prepared."""
    forward: Callable[..., Any] | None = None
    """What is called in place of the module, such as DeepSpeed's engine around it."""
    has_gradients: bool = True
    rotary_tables: dict[torch.Size, Any] = field(default_factory=dict)

    @property
    def blocks(self) -> list[Any]:
        return self.plan.family.denoiser.blocks(self.module)

    def predict(self, inputs: Inputs) -> Prediction:
        """Makes one forward pass, over inputs that are on the device."""
        gradients = torch.set_grad_enabled(self.has_gradients and torch.is_grad_enabled())
        with gradients, self._rotary_tables_kept(inputs.noisy.shape):
            target, *others = (self.forward or self.module)(**self.arguments(inputs), return_dict=False)
        return Prediction(self.plan.family.denoiser.as_latents(target, inputs.noisy.shape), others)

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        """The keywords of the module's call."""
        family = self.plan.family
        tokens = {}
        if self.plan.train.text_encoder:  # The module encodes the tokens, and ignores these empty embeddings.
            tokens["tokens"] = inputs.text["ids"], inputs.text["mask"]
            embeddings = inputs.noisy.new_empty(*inputs.text["ids"].shape, 0)
            inputs = replace(inputs, text=inputs.text | {"embeddings": embeddings})
        batch = family.task.denoiser_input(inputs)
        batch = replace(
            batch,
            timestep=own_timesteps(batch.timestep, self.context),
            length_multiple=TILE if attends_with_cudnn(inputs.noisy) else None,
        )
        return family.denoiser.arguments(self.module, batch, self.data) | batch.keywords | tokens

    @contextlib.contextmanager
    def _rotary_tables_kept(self, shape: torch.Size) -> Iterator[None]:
        """Keeps the tables for each shape, which some denoisers would build again in every step."""
        if not (name := self.plan.family.denoiser.rotary_module):
            yield
            return
        rotary = self.module.get_submodule(name)
        build = rotary.forward

        def kept(*args: Any) -> Any:
            if shape not in self.rotary_tables:
                self.rotary_tables[shape] = build(*args)
            return self.rotary_tables[shape]

        rotary.forward = kept
        try:
            yield
        finally:
            rotary.forward = build


Models = Mapping[str, Model]
"""A method's models, by their names."""
