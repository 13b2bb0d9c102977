"""A base model that is distilled: whether a run may train it, and how it is then sampled."""

from vft.common.errors import UserError
from vft.runs.distilled_base import DistilledBase
from vft.spec.resolved import ResolvedSpec, Train
from vft_trainer.families import Family


def refuse_to_undo_distillation(spec: ResolvedSpec, family: Family) -> None:
    distilled = family.limits.distilled()
    if not distilled or _keeps_distillation(spec):
        return
    if spec.model.denoiser and distilled.may_have_other_weights:
        return
    other_weights = ", or name other weights in model.denoiser" if distilled.may_have_other_weights else ""
    raise UserError(
        f"model.source {spec.model.source} is distilled, which plain training undoes: {distilled.sign}. To"
        " keep it so, set train.guidedTarget, or add an assistant adapter to model.adapters with"
        f" trainingOnly: true. Or start from the full model{other_weights}"
    )


def distilled_base(spec: ResolvedSpec, family: Family) -> DistilledBase | None:
    """How the run's base is sampled, if it is distilled. `train.guidedTarget` says that of any model."""
    if (distilled := family.limits.distilled()) and _keeps_distillation(spec):
        return distilled.sampling
    return DistilledBase() if spec.train.guided_target else None


def changed_guidance(before: Train, after: Train) -> list[str]:
    """All of a run's steps are sampled in one way, so only a fork may add or remove the section."""
    was, now = ("set" if train.guided_target else "unset" for train in (before, after))
    return [f"train.guidedTarget was {was} and is now {now}"] if was != now else []


def _keeps_distillation(spec: ResolvedSpec) -> bool:
    has_assistant = any(adapter.training_only and adapter.strength for adapter in spec.model.adapters or ())
    return has_assistant or spec.train.guided_target is not None
