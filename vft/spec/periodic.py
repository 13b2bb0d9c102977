"""The sections of the spec that say what is done along the way: checkpoints, exports and validation."""

import math
from fractions import Fraction
from typing import Annotated, ClassVar

from pydantic import Field

from vft.spec.rendering import Prompt, Rendering
from vft.spec.scoring import Scoring
from vft.spec.section import IDENTITY, Rule, Section
from vft.spec.values import (
    Count,
    Natural,
    Positive,
)


class Periodic(Section):
    """Something that is due at step 0, and then every so many steps or epochs if either is set."""

    every_steps: Count | None = None
    every_epochs: Count | None = None

    rules: ClassVar[tuple[Rule, ...]] = (
        Rule(
            "set at most one of everySteps and everyEpochs",
            "!has(self.everySteps) || !has(self.everyEpochs)",
            lambda section: not (section.every_steps and section.every_epochs),
        ),
    )

    def last_due(self, step: int, steps_an_epoch: Fraction) -> int:
        """The last such step up to this one. An epoch ends with the step that has its last draw."""
        period = self.every_steps or (self.every_epochs or 0) * steps_an_epoch
        return math.ceil(step // period * period) if period else 0

    def is_due(self, step: int, steps_an_epoch: Fraction = Fraction(1)) -> bool:
        return self.last_due(step, steps_an_epoch) == step


class Checkpoints(Periodic):
    every_steps: Count | None = None
    """Save a checkpoint at each multiple of this many steps. If unset, no checkpoints are scheduled by
    step."""
    every_epochs: Count | None = None
    """Save a checkpoint after every this many epochs. If unset, no checkpoints are scheduled by epoch."""
    every_minutes: Positive = 30
    """Save a checkpoint when this many minutes have passed since the last checkpoint. The default is 30."""
    keep_last: Count = 3
    """How many of the newest checkpoints are kept. The default is 3."""
    keep_every: Count | None = None
    """Save a checkpoint at each multiple of this many steps, and keep it even if this setting changes.
    `vft delete --step` deletes such a checkpoint. If unset, none is kept in this way."""
    keep_best: Natural = 0
    """How many checkpoints with the lowest held-out loss are also kept, with their exports. If clips are held
    out, the best step's export is kept in any case. The default is 0."""


class Exports(Section):
    keep_last: Count | None = None
    """How many of the newest exports are kept. An export is written with each scheduled checkpoint. If unset,
    the newest five are kept, and so are evenly spaced LoRAs that have samples, up to 20 in all."""


class EarlyStopping(Section):
    patience: Count = 3
    """The run ends when this many validations in a row have not lowered the held-out loss. The default is
    3."""
    min_delta: Annotated[float, Field(ge=0)] = 0
    """The amount by which the held-out loss must fall for a validation to count as an improvement. The
    default is 0."""


class Validation(Periodic):
    every_steps: Count | None = None
    """Measure the held-out loss and render the prompts at each multiple of this many steps. Even if this
    field is unset, both are done at step 0 and at the end, and the loss is measured at each scheduled
    checkpoint."""
    every_epochs: Count | None = None
    """Measure the held-out loss and render the prompts after every this many epochs. If unset, no validations
    are scheduled by epoch."""
    holdout_clips: Annotated[Natural, IDENTITY] = 0
    """The number of clips that are kept out of training, to measure the held-out (validation) loss. It is
    approximate, since short videos are held out whole. With 0, the loss is measured on four training clips of
    each set. The default is 0."""
    prompts: Annotated[list[Prompt], Field(min_length=1, max_length=16)] | None = None
    """The prompts that are rendered with the run's exports at each validation. If unset, the run renders no
    samples."""
    rendering: Rendering = Rendering()
    """The seeds, the LoRA strengths and the pipeline settings with which the prompts are rendered."""
    scoring: Scoring | None = None
    """Turns on the scores that need a model: likeness to the footage, copies of it, and how well a sample
    follows its prompt. If unset, samples get only the scores that need no model."""
    early_stopping: EarlyStopping | None = None
    """Ends the run when the held-out loss has stopped falling. Each validation is then saved, and `vft fetch`
    gives the best step. If unset, the run takes all its steps."""

    rules = (
        *Periodic.rules,
        Rule(
            "earlyStopping needs everySteps or everyEpochs",
            "!has(self.earlyStopping) || has(self.everySteps) || has(self.everyEpochs)",
            lambda section: not section.early_stopping or bool(section.every_steps or section.every_epochs),
        ),
    )

    @property
    def grid(self) -> list[list[Prompt]]:
        """For each prompt, its variants: one for each sample that a step gets."""
        return [self.rendering.variants(prompt) for prompt in self.prompts or []]
