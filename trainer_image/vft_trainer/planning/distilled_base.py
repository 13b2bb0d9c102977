"""A base model that is distilled: whether a run may train it, and how it is then sampled."""

from typing import Any

from vft.common.errors import UserError
from vft.runs.distilled_base import DistilledBase
from vft.runs.manifests import Recipe
from vft.runs.pinned_model import PinnedModel
from vft.spec import Spec
from vft.spec.methods.guided_target import GuidedTarget
from vft.spec.resolved import ResolvedSpec, Train
from vft.store import OpenStore
from vft_trainer.families import Family, family_of
from vft_trainer.models.identity import have_other_content
from vft_trainer.models.recipes import StartingWeights
from vft_trainer.models.students import student_sigmas


def default_guidance(spec: Spec, usual: GuidedTarget | None) -> dict[str, Any]:
    """The family's `train.guidedTarget` as a default, unless the spec has another way or another method."""
    has_no_use = _has_assistant(spec) or spec.train.distillation or spec.train.preference
    return {"guidedTarget": usual.to_dict()} if usual and (spec.train.guided_target or not has_no_use) else {}


def refuse_to_undo_distillation(spec: ResolvedSpec, family: Family) -> None:
    distilled = family.limits.distilled()
    if not distilled or _keeps_distillation(spec):
        return
    if spec.model.denoiser and distilled.may_have_other_weights:
        return
    if spec.train.distillation:
        raise UserError(
            f"model.source {spec.model.source} is distilled already, and so is no teacher: {distilled.sign}"
        )
    other_weights = ", or name other weights in model.denoiser" if distilled.may_have_other_weights else ""
    full_model = (
        "" if family.limits.defaults.guided_target else f". Or start from the full model{other_weights}"
    )
    raise UserError(
        f"model.source {spec.model.source} is distilled, which plain training undoes: {distilled.sign};"
        f" {_way_forward(spec.train)}{full_model}"
    )


def refuse_to_undo_distilled_weights(
    weights: StartingWeights, spec: ResolvedSpec, model: PinnedModel, open_store: OpenStore
) -> None:
    """Raises if the run would undo what is distilled in weights that it starts from."""
    named = f"{weights.setting} {weights.source}"
    if student_sigmas(weights.source, open_store, weights.recipes):
        raise UserError(
            f"{named} is a few-step student, which training on it would undo; train on its"
            " teacher and distil the result, or to go on distilling, fork its run with train.from"
        )
    for recipe in weights.recipes:
        if recipe.distilled_base and not (
            _keeps_distillation(spec) or _is_lora_of_another_base(recipe, model)
        ):
            raise UserError(
                f"{named} is sampled without guidance, which this run would undo; {_way_forward(spec.train)}"
            )


def _is_lora_of_another_base(recipe: Recipe, model: PinnedModel) -> bool:
    """A LoRA of a distilled model may also be used on the full one, which it does not make distilled.

    One base may have many addresses, so it counts as another only if its files show that.
    """
    if not recipe.lora_rank:
        return False
    if recipe.distilled_base and recipe.distilled_base.sigmas and not family_of(model).limits.distilled():
        return True
    recorded = recipe.mirror.model.files if recipe.mirror else recipe.base_files or []
    before = {file.path: file for file in recorded}
    weights = (file for file in model.files_of(model.denoisers) if file.path.endswith(".safetensors"))
    # model.denoiser may be a single file where the source has shards, and then no two files compare.
    only_one_is_replaced = bool(recipe.model.denoiser) != any(file.location for file in model.files)
    return any(
        have_other_content(before[file.path], file) if file.path in before else only_one_is_replaced
        for file in weights
    )


def _way_forward(train: Train) -> str:
    if train.distillation:
        return "distil the full model"
    assistant = "add an assistant adapter to model.adapters with trainingOnly: true"
    # Preferences cannot be combined with a guided target.
    return f"to keep it so, {assistant if train.preference else f'set train.guidedTarget, or {assistant}'}"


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
    return _has_assistant(spec) or spec.train.guided_target is not None


def _has_assistant(spec: Spec) -> bool:
    return any(adapter.training_only and adapter.strength for adapter in spec.model.adapters or ())
