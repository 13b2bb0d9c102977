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
    """The denoising steps in which the student samples, without guidance. They cannot be changed later."""
    shift: Annotated[float, Field(ge=0.1, le=20)] = 5
    """The student's noise levels are spaced evenly, and then shifted by this. It cannot be changed later."""
    guidance_scale: Annotated[float, Field(ge=1, le=100)] = 4
    """The teacher's guidance, which the student learns to do without. 1 turns it off."""
    negative_prompt: Annotated[str, Field(max_length=4096)] = ""
    """What the teacher's guidance steers away from."""
    critic_updates: Annotated[StrictInt, Field(ge=1, le=20)] = 5
    """How often the critic is updated in each of `train.steps`, in which the student is updated once."""
    critic_learning_rate: Positive | None = None
    """The critic's learning rate; `train.learningRate` if unset. It follows the same schedule."""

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
