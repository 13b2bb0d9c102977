"""Fine-tunes a base whose guidance is distilled, so that it goes on predicting what guidance would give.

The plain target y would teach it the unguided prediction again. It gets u + w (y - u) instead, where u is
its own prediction for the empty prompt, and w the strength of the guidance.
"""

import torch

from vft.spec.methods.guided_target import EMPTY_CAPTION
from vft.spec.resolved import ResolvedSpec, Train
from vft_trainer.engine.batch import View, Views
from vft_trainer.engine.method import CachedExample, Losses, Randomness
from vft_trainer.engine.model import Models, Prediction
from vft_trainer.families import Family
from vft_trainer.families.noise_levels import trained_levels
from vft_trainer.families.tasks.base import TARGET, TIMESTEP
from vft_trainer.methods.denoising import Denoising
from vft_trainer.methods.noising import distance, error_of, noised_conditions, with_targets, with_text

_TIMESTEP_OF_PURE_NOISE = 1000


class GuidedDenoising(Denoising):
    """Each expert has a second view, which differs from its first only in having the empty prompt."""

    def __init__(self, family: Family, train: Train) -> None:
        super().__init__(family, train)
        assert train.guided_target
        self._settings = train.guided_target
        self._has_own_sound_level = family.noise.draws_sound_level

    def prepare(self, example: CachedExample, randomness: Randomness) -> Views:
        views = super().prepare(example, randomness)
        empty = example.other_texts[EMPTY_CAPTION]
        return {**views, **{_unprompted(expert): with_text(view, empty) for expert, view in views.items()}}

    def views_of(self, expert: str) -> tuple[str, ...]:
        return expert, _unprompted(expert)

    def loss(self, expert: str, models: Models, views: Views) -> Losses:
        model, view = models[expert], views[expert]
        with torch.no_grad():
            unprompted = model.predict(views[_unprompted(expert)].inputs)
        prediction = model.predict(view.inputs)
        with torch.no_grad():
            gap = distance(prediction, unprompted, view, model.plan)
        return Losses(error_of(prediction, self._guided(view, unprompted), model.plan), {"guidanceGap": gap})

    def _guided(self, view: View, unprompted: Prediction) -> View:
        """The view with guided targets. A sound whose level follows the video's is guided when that is."""
        timestep = view.inputs.timestep
        of_conditions = {
            role: self._guided_target(
                entry[TARGET], own, entry[TIMESTEP] if self._has_own_sound_level else timestep
            )
            for (role, entry), own in zip(noised_conditions(view).items(), unprompted.others, strict=True)
        }
        return with_targets(
            view, self._guided_target(view.target, unprompted.target, timestep), of_conditions
        )

    def _guided_target(
        self, target: torch.Tensor, unprompted: torch.Tensor, timesteps: torch.Tensor
    ) -> torch.Tensor:
        is_guided = timesteps >= _TIMESTEP_OF_PURE_NOISE * self._settings.min_level
        guided = torch.lerp(unprompted.float(), target, self._settings.scale)
        return torch.where(is_guided.view(-1, *[1] * (target.dim() - 1)), guided, target)


def refusal(family: Family, spec: ResolvedSpec) -> str | None:
    """Why `train.guidedTarget` cannot be used in this run."""
    assert spec.train.guided_target
    least = spec.train.guided_target.min_level
    highest = max(trained_levels(spec.train.timesteps, expert.noise.levels)[1] for expert in family.experts)
    if highest <= least:
        return (
            f"no noise level above {highest:g} is trained, so with its minLevel of {least:g} every target"
            " would be the plain one; lower minLevel"
        )
    return None


def _unprompted(expert: str) -> str:
    return f"{expert} with the empty prompt"
