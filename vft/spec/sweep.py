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
    """The values that trials try for this parameter. A value may be a whole section, and null unsets the
    field. Set either `values`, or `min` and `max`."""
    min: float | None = None
    """The low end of a range from which the parameter is drawn, in place of `values`. Numbers are drawn with
    three significant digits, or as whole numbers for a field that takes those."""
    max: float | None = None
    """The high end of a range from which the parameter is drawn, in place of `values`."""
    scale: Literal["linear", "log"] | None = None
    """Whether numbers are drawn evenly from the parameter's range (`linear`), or evenly in their logarithm
    (`log`). If unset, the scale is `linear`."""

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
    """The first step at which trials pause to be ranked. Such a step is called a rung."""
    factor: Annotated[StrictInt, Field(ge=2, le=100)] = 3
    """At each rung, the best one in this many trials goes on. Each rung's step is also this many times the
    step of the rung before. The default is 3."""


class SweepSpec(Section):
    template: Spec
    """The VideoFinetune spec that all trials start from. Each trial's output is a folder below the template's
    `storage.output`."""
    parameters: Annotated[dict[str, Parameter], Field(min_length=1, max_length=16)]
    """The settings in which the trials differ. Each key is a path in the template, such as
    `train.learningRate`."""
    seed: Seed = 0
    """The seed that decides which parameter values are drawn, and in which order. The default is 0."""
    max_trials: _Trials | None = None
    """The number of trials. Raise it to continue a sweep. If unset, every combination of values is tried, and
    no parameter may be a range."""
    parallelism: _Trials = 1
    """The most trials that run at once. The default is 1."""
    budget_gpu_hours: Positive | None = None
    """The GPU-hours that all stages of all trials may use together. Raise it to continue a sweep. If unset,
    there is no limit."""
    halving: Halving | None = None
    """Pauses the trials at set steps, and lets only the best go on (successive halving). If unset, every
    trial runs to its end."""
    suspend: StrictBool = False
    """While this is true, the sweep is paused: its trials save checkpoints and free their GPUs. The default
    is false."""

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
