"""Flow-DPO: each denoiser learns to favour the preferred clip of a pair more than its reference does."""

import functools
from dataclasses import replace

import torch
from torch.nn.functional import logsigmoid

from vft.common.errors import UserError
from vft.spec.methods.preference import Preference
from vft.spec.resolved import ResolvedSpec, Train
from vft_trainer.engine.batch import Views
from vft_trainer.engine.method import CachedExample, Losses, Phase, Randomness
from vft_trainer.engine.model import ModelPlan, Models
from vft_trainer.families import Family
from vft_trainer.families.objectives import RectifiedFlow
from vft_trainer.families.tasks.base import AUDIO, Role
from vft_trainer.methods.noising import Noiser, denoising_loss

_SIDES = ("preferred", "rejected")


class FlowDpo:
    """Has for each expert a trained model, its frozen reference, a view of each clip and a phase."""

    def __init__(self, family: Family, train: Train) -> None:
        assert train.preference
        self._settings = train.preference
        self._roles = family.roles
        self._plans = {expert.config.denoiser_folder: ModelPlan(expert, train) for expert in family.experts}
        self._noisers = {name: Noiser(plan.family, train) for name, plan in self._plans.items()}

    def models(self) -> dict[str, ModelPlan]:
        references = {_reference(name): replace(plan, kind="frozen") for name, plan in self._plans.items()}
        return self._plans | references

    def roles(self) -> tuple[Role, ...]:
        return self._roles

    def prepare(self, example: CachedExample, randomness: Randomness) -> Views:
        """The two clips get the same noise at the same level, so that only they make the difference."""
        assert example.rejected
        clips = _heard_alike(example, example.rejected)
        return {
            view: noiser.view(clip, randomness.copy())
            for name, noiser in self._noisers.items()
            for view, clip in zip(_views(name), clips, strict=True)
        }

    def phases(self, step: int) -> list[Phase]:
        return [Phase(name, _views(name), functools.partial(self._loss, name)) for name in self._plans]

    def evaluate(self, models: Models, views: Views) -> dict[float, Losses]:
        return {views[_views(name)[0]].levels[0]: self._loss(name, models, views) for name in self._plans}

    def _loss(self, name: str, models: Models, views: Views) -> Losses:
        def errors(model: str) -> torch.Tensor:
            return torch.stack([denoising_loss(models[model], views[view]) for view in _views(name)])

        of_reference = errors(_reference(name))  # These passes come first, while no activations are held.
        return preference_losses(errors(name), of_reference, self._settings)


def preference_losses(errors: torch.Tensor, of_reference: torch.Tensor, settings: Preference) -> Losses:
    """Both tensors have a row of the preferred clips' errors, and a row of the rejected clips'."""
    preferred_change, rejected_change = errors - of_reference
    margin = rejected_change - preferred_change
    # The reference's error is a constant in the plain loss. With it, every run starts at a loss of ln 2.
    values = -logsigmoid(settings.beta / 2 * margin) + settings.preferred_weight * preferred_change
    figures = {
        "preferredError": errors[0],
        "rejectedError": errors[1],
        "preferredErrorChange": preferred_change,
        "rejectedErrorChange": rejected_change,
        "rankedRightly": (1 + margin.sign()) / 2,  # A tie counts as half, as a guess would.
    }
    return Losses(values, figures)


def refusal(family: Family, spec: ResolvedSpec) -> str | None:
    """Why a job with `train.preference` cannot be run, if it cannot."""
    train = spec.train
    if not isinstance(family.noise.objective(), RectifiedFlow):
        return f"it is for flow-matching models, and {family.name} is not one"
    if any(role.is_from_target for role in family.shown_roles):
        return f"a pair has one caption, which {family.name} encodes with one first frame; train textToVideo"
    if train.lora.initial:
        return "its reference would lack the LoRA in train.lora.initial; name that in model.adapters instead"
    if train.lora.dropout:
        return "train.lora.dropout would drown the small differences between a pair's errors; remove that"
    if train.text_encoder:
        return "it trains only the denoiser; remove train.textEncoder"
    if any("duplicate" in (data.leave_out or ()) for data in spec.data.all_sets):
        return "duplicate in data.leaveOut would leave out all but one of a clip's pairs; remove that"
    return None


def refuse_to_switch(before: Train, after: Train, *, is_a_fork: bool) -> None:
    """Raises if a run with the settings `after` cannot go on from one that had those `before`."""
    if not is_a_fork and bool(before.preference) != bool(after.preference):
        raise UserError(
            "train.preference cannot be added to or removed from a run that has begun; undo the change, or"
            " choose another storage.output"
        )
    if after.preference and not before.preference:
        setting = "model.adapters" if before.mode == "lora" else "model.denoiser"
        raise UserError(
            "train.preference cannot start in a fork of a run without it, because its reference would lack"
            f" what that run has learned; remove train.from, and name that run's export in {setting}"
        )


def _reference(name: str) -> str:
    return f"{name} reference"


def _views(name: str) -> tuple[str, ...]:
    return tuple(f"{name} {side}" for side in _SIDES)


def _heard_alike(*clips: CachedExample) -> tuple[CachedExample, ...]:
    """Sound counts in the errors only if both clips have some, since a silent clip's has no such term."""
    if AUDIO not in clips[0].conditions:
        return clips
    is_heard = {"is_heard": torch.minimum(*(clip.conditions[AUDIO]["is_heard"] for clip in clips))}
    return tuple(
        replace(clip, conditions={**clip.conditions, AUDIO: clip.conditions[AUDIO] | is_heard})
        for clip in clips
    )
