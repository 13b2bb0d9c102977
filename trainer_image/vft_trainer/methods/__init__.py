"""The training methods. docs/architecture.md follows a step through one."""

from vft.common.errors import UserError
from vft.spec.resolved import ResolvedSpec, Train
from vft_trainer.engine.method import Method
from vft_trainer.families import Family
from vft_trainer.methods import distillation, guided_target, preference, preservation
from vft_trainer.methods.denoising import Denoising


def method_of(family: Family, train: Train) -> Method:
    if train.distillation:
        return distillation.DistributionMatching(family, train)
    if train.preference:
        return preference.FlowDpo(family, train)
    fine_tune = (guided_target.GuidedDenoising if train.guided_target else Denoising)(family, train)
    return preservation.Preserving(fine_tune, train.preservation.weight) if train.preservation else fine_tune


def refuse_unsuitable_methods(family: Family, spec: ResolvedSpec) -> None:
    """Raises if the family, or another setting, does not go with one of the run's methods."""
    refusals = {
        "preservation": spec.train.preservation and preservation.refusal(spec),
        "guidedTarget": spec.train.guided_target and guided_target.refusal(family, spec),
        "distillation": spec.train.distillation and distillation.refusal(family, spec),
        "preference": spec.train.preference and preference.refusal(family, spec),
    }
    for section, refusal in refusals.items():
        if refusal:
            raise UserError(f"train.{section} is set, but {refusal}")
