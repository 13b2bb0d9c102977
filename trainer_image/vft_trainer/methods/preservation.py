"""Keeps what a fine-tune learns from spreading to prompts that lack its trigger word.

On each noised example, the caption with a class word in the trigger word's place must give what the base
model predicts for it. This is known as differential output preservation.
"""

import functools
from dataclasses import replace

from vft.common.words import with_words_replaced
from vft.spec.methods.preservation import CLASS_CAPTION
from vft.spec.resolved import ResolvedSpec
from vft.spec.trigger import TRIGGER_MARK, trigger_words
from vft_trainer.engine.batch import Views
from vft_trainer.engine.method import CachedExample, Losses, Phase, Randomness
from vft_trainer.engine.model import ModelPlan, Models
from vft_trainer.families.tasks.base import Role
from vft_trainer.methods.denoising import Denoising
from vft_trainer.methods.noising import distance, with_text


class Preserving:
    """Adds to a fine-tune, for each of its experts, the frozen base and a view with the class word."""

    def __init__(self, fine_tune: Denoising, weight: float) -> None:
        self._fine_tune = fine_tune
        self._weight = weight
        self._experts = fine_tune.models()

    def models(self) -> dict[str, ModelPlan]:
        bases = {_base(expert): replace(plan, kind="frozen") for expert, plan in self._experts.items()}
        return self._experts | bases

    def roles(self) -> tuple[Role, ...]:
        return self._fine_tune.roles()

    def prepare(self, example: CachedExample, randomness: Randomness) -> Views:
        views = self._fine_tune.prepare(example, randomness)
        text = example.other_texts[CLASS_CAPTION]
        return {**views, **{_of_class(expert): with_text(views[expert], text) for expert in self._experts}}

    def phases(self, step: int) -> list[Phase]:
        return [
            Phase(
                expert,
                (*self._fine_tune.views_of(expert), _of_class(expert)),
                functools.partial(self._loss, expert, self._weight),
            )
            for expert in self._experts
        ]

    def evaluate(self, models: Models, views: Views) -> dict[float, Losses]:
        """The drift is only a figure here, so that the loss compares with that of a run without it."""
        return {views[expert].levels[0]: self._loss(expert, 0, models, views) for expert in self._experts}

    def _loss(self, expert: str, weight: float, models: Models, views: Views) -> Losses:
        model, view = models[expert], views[_of_class(expert)]
        # The pass without gradients comes first, while no activations are held.
        kept = models[_base(expert)].predict(view.inputs)
        learning = self._fine_tune.loss(expert, models, views)
        drift = distance(model.predict(view.inputs), kept, view, model.plan)
        return Losses(learning.values + weight * drift, {**learning.figures, "drift": drift})


def refusal(spec: ResolvedSpec) -> str | None:
    """Why `train.preservation` cannot be used in this run."""
    assert spec.train.preservation
    class_word = " ".join(spec.train.preservation.class_word.split())
    if not (words := trigger_words(spec.data)):
        return "no set has a trigger word for the class word to replace; set data.triggerWord"
    if not class_word:
        return "its classWord is blank; name what the trigger word is one of, such as person"
    if with_words_replaced(class_word, words, TRIGGER_MARK).count(TRIGGER_MARK):
        return (
            f"its classWord, {class_word!r}, has the trigger word, which would then be kept from learning;"
            " name only what the trigger word is one of, such as person"
        )
    return None


def _base(expert: str) -> str:
    return f"base of {expert}"


def _of_class(expert: str) -> str:
    return f"{expert} with the class word"
