"""What the engine asks of a training method. The methods themselves are in `vft_trainer.methods`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import torch

from vft.spec import Bucket
from vft_trainer.engine.batch import MicroBatch, Views
from vft_trainer.engine.model import ModelPlan, Models
from vft_trainer.families.part import Tensors
from vft_trainer.families.tasks.base import Conditions, Role


@dataclass(frozen=True)
class CachedExample:
    """What the cache holds for an example, with the caption that was drawn for it."""

    bucket: Bucket
    mean: torch.Tensor
    std: torch.Tensor
    """With `mean`, the distribution of the target's latent."""
    conditions: Conditions
    text: Tensors
    other_texts: Mapping[str, Tensors] = field(default_factory=dict)
    """The captions that the method's settings ask for beside that one, by their names."""
    rejected: "CachedExample | None" = None
    """The clip to which the example is preferred, with the same caption."""


@dataclass(frozen=True)
class Randomness:
    """All the chance in one draw. It depends only on the seed, the step and the place in the global batch."""

    generator: torch.Generator
    quantile: float
    """The place of the draw's noise level in its distribution. A step's draws cover all places evenly."""
    is_training: bool
    """If not, the draw is for the held-out loss, and must not depend on the run's settings for noise."""

    def copy(self) -> "Randomness":
        """Gives the same numbers again, for views that are to share their noise."""
        return replace(self, generator=torch.Generator().set_state(self.generator.get_state()))


@dataclass(frozen=True)
class Losses:
    values: torch.Tensor
    """Each example's loss, in fp32."""
    figures: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """Other values for each example, whose means go into the metrics under these names."""


@dataclass(frozen=True)
class Phase:
    """One update of one model, from all of a step's micro-batches."""

    model: str
    views: tuple[str, ...]
    """The views that the loss needs. It is reported at the noise levels of the first."""
    loss: Callable[[Models, Views], Losses]
    """Gives each example's loss, from as many passes of any models as it needs.

    Only the updated model's passes have gradients, and each of those must count towards the loss.
    """

    def losses(self, models: Models, batch: MicroBatch) -> Losses:
        """Each example's loss times its weight, for a micro-batch that is on the host."""
        updated = models[self.model]
        usable = {name: replace(model, has_gradients=name == self.model) for name, model in models.items()}
        precision = updated.plan.train.precision
        views = {name: batch.views[name].on(updated.device, precision) for name in self.views}
        losses = self.loss(usable, views)
        return replace(losses, values=losses.values * batch.weights.to(updated.device, non_blocking=True))


class Method(Protocol):
    """Owns the training step. Checkpoints, estimates and the search for a memory plan follow from it."""

    def models(self) -> Mapping[str, ModelPlan]:
        """The models by their names, of which the first is trained. Checkpoints store the names."""

    def roles(self) -> Sequence[Role]:
        """What is cached beside an example's target: the family's roles, and any of the method's own."""

    def prepare(self, example: CachedExample, randomness: Randomness) -> Views:
        """The views of one example, by their names. This runs on the CPU, ahead of the step."""

    def phases(self, step: int) -> Sequence[Phase]:
        """The updates of a step, in order. Estimates take every step to be like step 1."""

    def evaluate(self, models: Models, views: Views) -> Mapping[float, Losses]:
        """The loss of one held-out example, by noise level, if the method has one. No pass has gradients."""
