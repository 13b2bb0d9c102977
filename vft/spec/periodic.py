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
    """Save a checkpoint at each multiple of this many steps."""
    every_epochs: Count | None = None
    """Save a checkpoint after every this many epochs."""
    every_minutes: Positive = 30
    """Save a checkpoint when this long has passed since the last one."""
    keep_last: Count = 3
    """How many of the newest checkpoints stay."""
    keep_every: Count | None = None
    """Save at each multiple of this many steps, and keep those checkpoints for good, even if this
    setting changes. `vft delete --step` frees one."""
    keep_best: Natural = 0
    """Also keep this many checkpoints with the lowest held-out loss, and their exports. Where clips are held
    out, the best step's export is kept in any case."""


class Exports(Section):
    keep_last: Count | None = None
    """How many of the newest exports stay; one is written with each scheduled checkpoint. If unset, the
    newest five stay, and so do up to 20 LoRAs that have samples, at even distances."""


class EarlyStopping(Section):
    patience: Count = 3
    """With `validation.earlyStopping`, the run ends when so many validations in a row have not lowered the
    held-out loss. Each is saved, and `vft fetch` then gives the best."""
    min_delta: Annotated[float, Field(ge=0)] = 0
    """By how much the held-out loss must fall for a validation to count as having lowered it."""


class Validation(Periodic):
    every_steps: Count | None = None
    """Measure the held-out loss and render the prompts at each multiple of this many steps. Both are also
    done at step 0 and at the end, and the loss is measured at each scheduled checkpoint."""
    every_epochs: Count | None = None
    """Measure the held-out loss and render the prompts after every this many epochs."""
    holdout_clips: Annotated[Natural, IDENTITY] = 0
    """Clips that are never trained on, for the held-out loss: about so many, in whole videos where
    those are short. With none, four training clips of each set stand in."""
    prompts: Annotated[list[Prompt], Field(min_length=1, max_length=16)] | None = None
    """The prompts that the stock pipeline renders with the run's exports."""
    rendering: Rendering = Rendering()
    """The seeds, the strengths and the pipeline's settings with which the prompts are rendered."""
    scoring: Scoring | None = None
    """Switches on the scores that need a model: likeness, copies, and how well a prompt is followed."""
    early_stopping: EarlyStopping | None = None
    """Ends the run when the held-out loss has stopped falling."""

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
