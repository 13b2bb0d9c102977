"""Noises an example as its family is trained, and measures how well a model takes the noise away."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from vft.spec.resolved import Train
from vft_trainer.engine.batch import View
from vft_trainer.engine.method import CachedExample, Randomness
from vft_trainer.engine.model import Model, ModelPlan, Prediction
from vft_trainer.families import Family
from vft_trainer.families.noise_levels import noise_level
from vft_trainer.families.objectives import Noised
from vft_trainer.families.part import Tensors
from vft_trainer.families.tasks.base import TARGET


class Noiser:
    """Makes views for one denoiser, at the noise levels that it serves."""

    def __init__(self, family: Family, train: Train) -> None:
        self._family = family
        self._train = train
        self._schedule = family.noise
        self._objective = family.noise.objective()

    def view(self, example: CachedExample, randomness: Randomness) -> View:
        task, generator = self._family.task, randomness.generator
        latent = example.mean + example.std * torch.randn(example.mean.shape, generator=generator)
        clean = task.clean(self._family.geometry.padded(latent), example.conditions)
        noise = torch.randn(clean.shape, generator=generator)
        low, high = self._schedule.levels
        level = low + randomness.quantile * (high - low)
        conditions = example.conditions
        if randomness.is_training:
            noise += self._train.offset_noise * torch.randn(len(clean), 1, 1, 1, generator=generator)
            level = self._drawn_level(randomness.quantile, self._schedule.shift(example.bucket))
            conditions = task.augmented(conditions, generator)

        def add_noise(sound: torch.Tensor) -> Noised:
            sound_noise = torch.randn(sound.shape, generator=generator)
            sound_level = self._schedule.sound_level(level)
            if randomness.is_training and self._schedule.draws_sound_level:
                own_quantile = torch.rand((), generator=generator, dtype=torch.float64).item()
                sound_level = self._drawn_level(own_quantile, self._schedule.sound_shift(len(sound)))
            return self._objective.noise(sound, sound_noise, sound_level)

        conditions = task.noised(task.completed(conditions, clean), add_noise)
        return View.of_one(self._objective.noise(clean, noise, level), level, example.text, conditions)

    def _drawn_level(self, quantile: float, usual_shift: float) -> float:
        timesteps = self._train.timesteps
        return noise_level(quantile, timesteps, timesteps.shift or usual_shift, self._schedule.levels)


def with_text(view: View, text: Tensors) -> View:
    """The view of one example, with the same noise and another caption."""
    return replace(view, inputs=replace(view.inputs, text={name: one[None] for name, one in text.items()}))


def noised_conditions(view: View) -> dict[str, Tensors]:
    """The conditions that the denoiser predicts too, such as the sound, in the order of its predictions."""
    return {role: entry for role, entry in view.inputs.conditions.items() if TARGET in entry}


def with_targets(view: View, target: torch.Tensor, of_conditions: Mapping[str, torch.Tensor]) -> View:
    """The view with other targets for its latent, and by role for its noised conditions."""
    conditions = dict(view.inputs.conditions)
    conditions |= {role: conditions[role] | {TARGET: own} for role, own in of_conditions.items()}
    return View(replace(view.inputs, conditions=conditions), target, view.levels)


def denoising_loss(model: Model, view: View) -> torch.Tensor:
    """Each example's mean squared error within its loss mask, and that of its sound."""
    return error_of(model.predict(view.inputs), view, model.plan)


def error_of(prediction: Prediction, view: View, plan: ModelPlan, *, is_masked: bool = True) -> torch.Tensor:
    """Each example's mean squared error, and that of its sound. Frames that are given never count."""
    task, conditions = plan.family.task, view.inputs.conditions
    error = prediction.target.float() - view.target
    losses = task.target_loss(
        error.square(), conditions, mask_floor=plan.train.mask_floor if is_masked else 1
    )
    return losses + task.further_loss(prediction.others, conditions)


def distance(prediction: Prediction, other: Prediction, view: View, plan: ModelPlan) -> torch.Tensor:
    """Each example's mean squared distance between two predictions, over all of its frame and its sound."""
    of_conditions = {
        role: own.float() for role, own in zip(noised_conditions(view), other.others, strict=True)
    }
    return error_of(
        prediction, with_targets(view, other.target.float(), of_conditions), plan, is_masked=False
    )
