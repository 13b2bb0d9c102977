"""Few-step distillation by distribution matching, as in DMD2 but without its adversarial loss.

A student samples in a few steps. A critic learns to denoise those samples, and so knows their distribution.
The student then moves its samples from the critic's estimate of them towards the teacher's.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from vft.runs.cache_scheme import LOSS_MASK
from vft.spec import train as written
from vft.spec.methods.distillation import NEGATIVE, Distillation
from vft.spec.resolved import ResolvedSpec, Train
from vft.spec.trigger import TRIGGER_MARK, has_trigger_mark
from vft_trainer.engine.batch import View, Views
from vft_trainer.engine.method import CachedExample, Losses, Phase, Randomness
from vft_trainer.engine.model import Model, ModelPlan, Models
from vft_trainer.families import Family
from vft_trainer.families.noise_levels import noise_level, trained_levels
from vft_trainer.families.objectives import Noised, RectifiedFlow
from vft_trainer.families.tasks.base import AUDIO, TARGET, TIMESTEP, Inputs, Role

Latents = list[torch.Tensor]
"""A batch of videos in fp32, and then their sound if the model makes any."""

_JUDGED_LEVELS = (0.02, 0.98)
"""At the very ends, the teacher's and the critic's estimates say nothing about a sample."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2
"""Its multiples spread the noise levels of one example's updates evenly."""
_LEAST_DISTANCE = 1e-6


@dataclass(frozen=True)
class _Expert:
    """The three models on one denoiser. The student has the folder's name, as a plain fine-tune does."""

    family: Family
    steps: Sequence[int]
    """Those of the student's steps that this denoiser takes."""

    @property
    def student(self) -> str:
        return self.family.config.denoiser_folder

    @property
    def critic(self) -> str:
        return f"{self.student}-critic"

    @property
    def teacher(self) -> str:
        return f"{self.student}-teacher"

    @property
    def judged_levels(self) -> tuple[float, float]:
        low, high = self.family.noise.levels
        return max(low, _JUDGED_LEVELS[0]), min(high, _JUDGED_LEVELS[1])

    def view(self, update: int | str) -> str:
        return f"{self.student} {update}"


class DistributionMatching:
    """A step updates each expert's student once, and then its critic several times.

    Each update has a view of its own. The view's `noisy` latent is the noise from which the student starts,
    its `target` is the noise that is added to the student's sample, and its level is how much is added.
    """

    def __init__(self, family: Family, train: Train) -> None:
        assert train.distillation
        self._family = family
        self._train = train
        self._settings = train.distillation
        self._experts = _experts(family, self._settings)

    def models(self) -> dict[str, ModelPlan]:
        train = self._train
        of_critic = train.but(learning_rate=self._settings.critic_learning_rate or train.learning_rate)
        plans = {expert.student: ModelPlan(expert.family, train) for expert in self._experts}
        for expert in self._experts:
            plans[expert.critic] = ModelPlan(expert.family, of_critic, "trained")
            plans[expert.teacher] = ModelPlan(expert.family, train, "frozen")
        return plans

    def roles(self) -> tuple[Role, ...]:
        return self._family.roles

    def prepare(self, example: CachedExample, randomness: Randomness) -> Views:
        if not randomness.is_training:
            return {}
        views = {}
        timesteps = self._train.timesteps
        shift = timesteps.shift or self._settings.shift
        for expert, update in itertools.product(self._experts, range(1 + self._settings.critic_updates)):
            quantile = (randomness.quantile + update * _GOLDEN_RATIO) % 1
            level = noise_level(quantile, timesteps, shift, expert.judged_levels)
            views[expert.view(update)] = view = self._view(example, level, randomness.generator)
            if update == 0 and NEGATIVE in example.other_texts:
                text = {name: tensor[None] for name, tensor in example.other_texts[NEGATIVE].items()}
                views[expert.view(NEGATIVE)] = replace(view, inputs=replace(view.inputs, text=text))
        return views

    def phases(self, step: int) -> list[Phase]:
        phases = []
        for expert in self._experts:
            for update, last in enumerate(last_steps(step, expert.steps, 1 + self._settings.critic_updates)):
                views = [expert.view(update)]
                if update == 0 and self._settings.guidance_scale > 1:
                    views.append(expert.view(NEGATIVE))
                loss = self._critic_loss if update else self._student_loss
                model = expert.critic if update else expert.student
                phases.append(Phase(model, tuple(views), functools.partial(loss, expert, views[0], last)))
        return phases

    def evaluate(self, models: Models, views: Views) -> dict[float, Losses]:
        """There is no held-out loss. Each model chases the other, so neither's loss tells how good it is."""
        return {}

    def _view(self, example: CachedExample, level: float, generator: torch.Generator) -> View:
        """The clip itself gives only its shape, and any conditions that are taken from it."""
        task = self._family.task

        def two_noises(clean: torch.Tensor) -> Noised:
            start, added = (torch.randn(clean.shape, generator=generator) for _ in range(2))
            return Noised(start, torch.tensor(1000.0 * level), added)

        clean = task.clean(self._family.geometry.padded(example.mean), example.conditions)
        conditions = dict(task.noised(task.completed(example.conditions, clean), two_noises))
        del conditions[LOSS_MASK]
        if AUDIO in conditions:  # The pipeline always makes sound, whether or not this clip has any.
            conditions[AUDIO] = conditions[AUDIO] | {"is_heard": torch.ones(1, dtype=torch.bool)}
        return View.of_one(two_noises(clean), level, example.text, conditions)

    def _student_loss(self, expert: _Expert, name: str, last: int, models: Models, views: Views) -> Losses:
        view = views[name]
        samples = self._sample(models, view.inputs, last)
        with torch.no_grad():
            levels = view.inputs.timestep / 1000
            noisy = _moved(samples, _flow_targets(samples, view), levels)
            of_critic = _velocities(models[expert.critic], view.inputs, noisy, levels)
            of_teacher = _velocities(models[expert.teacher], view.inputs, noisy, levels)
            if negative := views.get(expert.view(NEGATIVE)):
                unguided = _velocities(models[expert.teacher], negative.inputs, noisy, levels)
                pairs = zip(unguided, of_teacher, strict=True)
                of_teacher = [away.lerp(towards, self._settings.guidance_scale) for away, towards in pairs]
            estimates = [_moved(noisy, velocities, -levels) for velocities in (of_critic, of_teacher)]
        parts = map(matching_loss, *map(self._generated, (samples, *estimates)))
        losses = functools.reduce(torch.add, parts)
        return Losses(losses, {"studentLoss": losses})

    def _critic_loss(self, expert: _Expert, name: str, last: int, models: Models, views: Views) -> Losses:
        view = views[name]
        levels = view.inputs.timestep / 1000
        samples = self._sample(models, view.inputs, last)
        targets = _flow_targets(samples, view)
        predicted = _velocities(models[expert.critic], view.inputs, _moved(samples, targets, levels), levels)
        parts = map(_mean_square, *map(self._generated, (predicted, targets)))
        losses = functools.reduce(torch.add, parts)
        return Losses(losses, {"criticLoss": losses})

    def _sample(self, models: Models, inputs: Inputs, last: int) -> Latents:
        """The student's estimate of the clean latents at its step `last`, which alone may have gradients."""
        students = [models[expert.student] for expert in self._experts for _ in expert.steps]
        sigmas = [*self._settings.sigmas[: last + 1], 0]
        sound = [inputs.conditions[AUDIO]["noisy"]] if AUDIO in inputs.conditions else []
        latents = [noise.float() for noise in (inputs.noisy, *sound)]
        ones = torch.ones_like(inputs.timestep, dtype=torch.float32)
        for step, (level, following) in enumerate(itertools.pairwise(sigmas)):
            with torch.set_grad_enabled(step == last and torch.is_grad_enabled()):
                velocities = _velocities(students[step], inputs, latents, level * ones)
                latents = _moved(latents, velocities, (following - level) * ones)
        return latents

    def _generated(self, latents: Latents) -> Latents:
        """Leaves out the frames that are given. The task puts those back in each pass."""
        return [self._family.task.generated(latents[0]), *latents[1:]]


def matching_loss(samples: torch.Tensor, of_critic: torch.Tensor, of_teacher: torch.Tensor) -> torch.Tensor:
    """Each example's loss, whose gradient leads from the teacher's clean estimate to the critic's."""
    with torch.no_grad():
        distance = (samples - of_teacher).abs().flatten(1).mean(dim=1).clamp(min=_LEAST_DISTANCE)
        aim = samples - (of_critic - of_teacher) / _for_each(distance, samples)
    return _mean_square(samples, aim) / 2


def last_steps(step: int, among: Sequence[int], updates: int) -> list[int]:
    """For each update of a training step, the student's step at which its rollout ends.

    Each update takes them in turn. They are the same on all ranks, which ZeRO-3 needs. A long rollout is
    paired with a short one, so that training steps cost alike. One that is left over is of middle length in
    step 1, by which the estimates go.
    """
    first = step - 1 + (len(among) - 1) // 2 - (updates - 1) // 2
    places = ((first + pair) % len(among) for pair in range((updates + 1) // 2))
    return [last for place in places for last in (among[place], among[-1 - place])][:updates]


def _experts(family: Family, settings: Distillation) -> list[_Expert]:
    """The noisier expert comes first. As in the stock pipeline, it takes a step that is on the boundary."""

    def steps_of(expert: Family) -> list[int]:
        low, high = expert.noise.levels
        return [
            step for step, level in enumerate(settings.sigmas) if low <= level < high or level == high == 1
        ]

    return [_Expert(expert, steps_of(expert)) for expert in family.experts]


def _velocities(model: Model, inputs: Inputs, latents: Latents, levels: torch.Tensor) -> Latents:
    """One pass over these latents, with the captions and conditions of `inputs`."""
    video, *sound = (latent.to(inputs.noisy.dtype) for latent in latents)
    timestep = 1000 * levels
    conditions = dict(inputs.conditions)
    if sound:
        conditions[AUDIO] = conditions[AUDIO] | {"noisy": sound[0], TIMESTEP: timestep[:, None]}
    prediction = model.predict(Inputs(video, timestep, inputs.text, conditions))
    return [velocity.float() for velocity in (prediction.target, *prediction.others)]


def _flow_targets(clean: Latents, view: View) -> Latents:
    """The velocities that lead from these latents to the view's added noise."""
    sound = [view.inputs.conditions[AUDIO][TARGET]] if AUDIO in view.inputs.conditions else []
    return [noise - latent for noise, latent in zip((view.target, *sound), clean, strict=True)]


def _moved(latents: Latents, velocities: Latents, by: torch.Tensor) -> Latents:
    """An Euler step, which changes each example's noise level `by` so much."""
    pairs = zip(latents, velocities, strict=True)
    return [latent + _for_each(by, latent) * velocity for latent, velocity in pairs]


def _for_each(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    return values.view(-1, *[1] * (batch.dim() - 1))


def _mean_square(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    return (one - other).square().flatten(1).mean(dim=1)


def refusal(family: Family, spec: ResolvedSpec) -> str | None:
    """Why a job with `train.distillation` cannot be run, if it cannot."""
    assert spec.train.distillation
    return next(_obstacles(spec, family, spec.train.distillation), None)


def _obstacles(spec: ResolvedSpec, family: Family, settings: Distillation) -> Iterator[str]:
    train = spec.train
    if not isinstance(family.noise.objective(), RectifiedFlow):
        yield f"{family.name} is no flow-matching model"
    if family.task.name in {"textToImage", "imageEdit"}:
        yield f"{family.name} makes pictures; only video models can be distilled"
    if family.task.name == "videoInpainting":
        yield "its losses cannot leave out the cells that videoInpainting keeps"
    if len(family.trained) < len(family.pipeline.denoisers):
        yield "a sample passes through both experts, so both need a student; set model.expert to both"
    for expert in _experts(family, settings):
        low, high = expert.family.noise.levels
        if not expert.steps:
            yield (
                f"none of the student's noise levels, {settings.sigmas}, is left to the expert that"
                f" serves those from {low:g} to {high:g}; raise train.distillation.steps, or lower its"
                " shift"
            )
        lowest, highest = trained_levels(train.timesteps, expert.judged_levels)
        if lowest >= highest:
            yield "train.timesteps.min and max leave out all the levels at which a sample can be judged"
    if has_trigger_mark(settings.negative_prompt):
        yield f"its negativePrompt has {TRIGGER_MARK}; write the word itself"
    no_loss = "there is no held-out loss, and the verdict on validation.prompts chooses the step"
    unusable = {
        "train.textEncoder": (train.text_encoder, "the student must read captions as its teacher does"),
        "train.lora.initial": (
            train.lora.initial,
            "the teacher would lack that LoRA, and the student unlearn it; name it in model.adapters",
        ),
        "model.adapters.trainingOnly": (
            any(adapter.training_only for adapter in spec.model.adapters or ()),
            "the student is trained on top of all its teacher's adapters, and its export needs them",
        ),
        "train.lora.dropout": (train.lora.dropout, "the student must sample in training as it will later"),
        "train.offsetNoise": (train.offset_noise, "the student must start from the pipeline's own noise"),
        "train.maskFloor": (train.mask_floor, "a mask is for a clip, and the student makes its own videos"),
        "data.mirror": (
            family.task.name == "textToVideo" and any(data.mirror for data in spec.data.all_sets),
            "the student is given only prompts, so there is nothing to flip",
        ),
        "train.optimizer.name prodigy": (
            train.optimizer.name == "prodigy",
            "its step size never falls, and the student's and the critic's aims keep moving",
        ),
        "validation.earlyStopping": (spec.validation.early_stopping, no_loss),
        "validation.holdoutClips": (spec.validation.holdout_clips, no_loss),
        "checkpoints.keepBest": (spec.checkpoints.keep_best, no_loss),
    }
    yield from (
        f"{field} cannot be used with it: {why}" for field, (is_set, why) in unusable.items() if is_set
    )


def forbidden_changes(before: written.Train, after: written.Train) -> list[str]:
    """What keeps the checkpoints of a started run, or of a fork's parent, from serving these settings."""
    was, now = before.distillation, after.distillation
    if was and now:
        values = {name: (getattr(was, name), getattr(now, name)) for name in ("steps", "shift")}
        return [
            f"train.distillation.{name} was {old:g} and is now {new:g}"
            for name, (old, new) in values.items()
            if old != new
        ]
    if now:
        return ["train.distillation was unset and is now set; to distil a LoRA, name it in model.adapters"]
    return ["train.distillation was set and is now unset"] if was else []
