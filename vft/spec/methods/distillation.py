"""`train.distillation`."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, StrictInt

from vft.spec.methods.base import MethodSettings
from vft.spec.rendering import Rendering
from vft.spec.values import Positive

NEGATIVE = "negative"
"""The name of the negative prompt among an example's other captions."""


class Distillation(MethodSettings):
    steps: Annotated[StrictInt, Field(ge=1, le=16)] = 4
    """The number of denoising steps in which the student samples, without guidance. It cannot change once the
    run has started. The default is 4."""
    shift: Annotated[float, Field(ge=0.1, le=20)] = 5
    """The factor by which the student's evenly spaced noise levels are shifted. It cannot change once the run
    has started. The default is 5."""
    guidance_scale: Annotated[float, Field(ge=1, le=100)] = 4
    """The scale of the teacher's guidance, whose effect the student learns. A scale of 1 turns guidance off.
    The default is 4."""
    negative_prompt: Annotated[str, Field(max_length=4096)] = ""
    """The text that the teacher's guidance steers away from. The default is the empty prompt."""
    critic_updates: Annotated[StrictInt, Field(ge=1, le=20)] = 5
    """How many times the critic is updated for each update of the student. The critic is a second model that
    learns to denoise the student's samples. The default is 5."""
    critic_learning_rate: Positive | None = None
    """The critic's learning rate, which follows the same schedule as the student's. If unset,
    `train.learningRate` is used."""

    @property
    def sigmas(self) -> list[float]:
        """The noise level at which each of the student's steps starts. They are rounded, to be typed in."""
        even = (1 - step / self.steps for step in range(self.steps))
        return [round(self.shift * level / (1 + (self.shift - 1) * level), 4) for level in even]

    def for_the_teacher(self, rendering: Rendering) -> Rendering:
        """The settings for samples, with the guidance that the student learns unless they name another."""
        negative = self.negative_prompt if rendering.negative_prompt is None else rendering.negative_prompt
        scale = rendering.guidance_scale or self.guidance_scale
        return rendering.but(guidance_scale=scale, negative_prompt=negative or None)

    def for_the_student(self, rendering: Rendering) -> Rendering:
        """The teacher's settings for samples, with the student's own steps and guidance in their place."""
        unset = rendering.but(steps=None, shift=None, negative_prompt=None)
        return unset.but(sigmas=self.sigmas, sampler="euler", guidance_scale=1.0)

    def other_captions(self, caption: str, trigger_words: Sequence[str]) -> dict[str, str]:
        return {NEGATIVE: self.negative_prompt} if self.guidance_scale > 1 else {}
