"""Plain fine-tuning: each denoiser learns to take the noise from the examples."""

import functools

from vft.spec.resolved import Train
from vft_trainer.engine.batch import Views
from vft_trainer.engine.method import CachedExample, Losses, Phase, Randomness
from vft_trainer.engine.model import ModelPlan, Models
from vft_trainer.families import Family
from vft_trainer.families.tasks.base import Role
from vft_trainer.methods.noising import Noiser, denoising_loss


class Denoising:
    """Has a model, a view and a phase for each expert, all named by the expert's folder.

    Each expert gets the draws that it would in a run of its own.
    """

    def __init__(self, family: Family, train: Train) -> None:
        self._roles = family.roles
        self._plans = {expert.config.denoiser_folder: ModelPlan(expert, train) for expert in family.experts}
        self._noisers = {name: Noiser(plan.family, train) for name, plan in self._plans.items()}

    def models(self) -> dict[str, ModelPlan]:
        return self._plans

    def roles(self) -> tuple[Role, ...]:
        return self._roles

    def prepare(self, example: CachedExample, randomness: Randomness) -> Views:
        return {name: noiser.view(example, randomness.copy()) for name, noiser in self._noisers.items()}

    def phases(self, step: int) -> list[Phase]:
        return [Phase(name, self.views_of(name), functools.partial(self.loss, name)) for name in self._plans]

    def evaluate(self, models: Models, views: Views) -> dict[float, Losses]:
        return {views[name].levels[0]: self.loss(name, models, views) for name in self._plans}

    def views_of(self, expert: str) -> tuple[str, ...]:
        """The names of the views that an expert's loss needs."""
        return (expert,)

    def loss(self, expert: str, models: Models, views: Views) -> Losses:
        return Losses(denoising_loss(models[expert], views[expert]))
