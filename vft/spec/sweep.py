"""The `VideoFinetuneSweep` spec. Docstrings become `kubectl explain` and docs/spec.md."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StrictBool, StrictInt, model_validator

from vft.spec.model import Spec
from vft.spec.section import Rule, Section
from vft.spec.values import Count, Positive, Seed
from vft.spec.yaml_file import YesOrNo

MOST_TRIALS = 500

_Trials = Annotated[StrictInt, Field(ge=1, le=MOST_TRIALS)]


def _as_kubectl_reads(value: Any) -> Any:
    """A value has no type of its own, so a bare `yes` or `off` in it is a boolean."""
    match value:
        case YesOrNo():
            return value.truth
        case list():
            return list(map(_as_kubectl_reads, value))
        case dict():
            return {str(key): _as_kubectl_reads(item) for key, item in value.items()}
        case None | str() | int() | float():
            return value
    raise ValueError("is no text, number, list or section; put it in quotes")


_Value = Annotated[Any, AfterValidator(_as_kubectl_reads)]


class Parameter(Section):
    values: Annotated[list[_Value], Field(min_length=1, max_length=64)] | None = None
    """The values to try. One may be a whole section, and null unsets the field."""
    min: float | None = None
    """In place of `values`, the low end of a range. Its numbers are drawn with three digits, or as whole
    numbers for a field that takes those."""
    max: float | None = None
    """The high end of the range."""
    scale: Literal["linear", "log"] | None = None
    """Whether the range's numbers are spread evenly, or evenly in their logarithm; `linear` if unset."""

    @model_validator(mode="before")
    @classmethod
    def _is_a_section(cls, data: Any) -> Any:
        if not isinstance(data, dict | cls):
            raise ValueError("must be {values: [...]}, or {min: ..., max: ...}")
        return data

    rules = (
        Rule(
            "set either values, or a range with min and max",
            "has(self.min) == has(self.max) && (has(self.min) || !has(self.scale))",
            lambda it: {it.min, it.max, it.scale} == {None} if it.values else None not in {it.min, it.max},
        ),
        Rule(
            "min must be below max",
            "!has(self.min) || !has(self.max) || self.min < self.max",
            lambda it: it.min is None or it.max is None or it.min < it.max,
        ),
        Rule(
            "scale: log needs a min above 0",
            "self.?scale.orValue('linear') != 'log' || self.?min.orValue(1.0) > 0.0",
            lambda it: it.scale != "log" or it.min is None or it.min > 0,
        ),
    )


class Halving(Section):
    first_step: Count
    """With `halving`, trials pause at this step and at its multiples by `factor`, which are the rungs."""
    factor: Annotated[StrictInt, Field(ge=2, le=100)] = 3
    """At each rung, the best one in so many trials goes on, and each rung is so many times the last."""


class SweepSpec(Section):
    template: Spec
    """The spec that all trials share. Each trial's output is a folder below its `storage.output`."""
    parameters: Annotated[dict[str, Parameter], Field(min_length=1, max_length=16)]
    """What the trials differ in, by the paths that `--set` takes, such as `train.learningRate`."""
    seed: Seed = 0
    """Decides the numbers that are drawn from ranges, and the order of the combinations."""
    max_trials: _Trials | None = None
    """How many trials are made. If unset, every combination is tried, and no parameter may be a range. Raise
    it to continue a sweep."""
    parallelism: _Trials = 1
    """The most trials that run at once."""
    budget_gpu_hours: Positive | None = None
    """The GPU-hours that all stages of all trials may use. Raise it to continue a sweep."""
    halving: Halving | None = None
    """Pauses the trials along the way, and lets only the best go on."""
    suspend: StrictBool = False
    """The trials save checkpoints and free their GPUs, until this is false again."""

    rules = (
        Rule(
            "a range among the parameters needs maxTrials",
            "has(self.maxTrials) || self.parameters.all(path, !has(self.parameters[path].min))",
            lambda sweep: bool(sweep.max_trials) or all(one.values for one in sweep.parameters.values()),
        ),
        Rule(
            "trials are ranked by their held-out loss, and template.train.distillation has none",
            "!has(self.template.train.distillation)",
            lambda sweep: sweep.template.train.distillation is None,
        ),
        Rule(
            "trials are ranked by their held-out loss, so template.validation.holdoutClips must be above 0",
            "self.template.?validation.?holdoutClips.orValue(0) > 0",
            lambda sweep: sweep.template.validation.holdout_clips > 0,
        ),
        Rule(
            "the sweep itself starts and stops its trials, so the template cannot have suspend, pauseAtStep"
            " or deadlineSeconds",
            "!self.template.?suspend.orValue(false) && !has(self.template.pauseAtStep)"
            " && !has(self.template.deadlineSeconds)",
            lambda sweep: (
                not (
                    sweep.template.suspend or sweep.template.pause_at_step or sweep.template.deadline_seconds
                )
            ),
        ),
        Rule(
            "template.train.from needs a step, so that all trials start from the same checkpoint",
            "!has(self.template.train.from) || has(self.template.train.from.step)",
            lambda sweep: not sweep.template.train.parent or bool(sweep.template.train.parent.step),
        ),
    )
