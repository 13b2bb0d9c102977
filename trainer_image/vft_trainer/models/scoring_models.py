"""The files of the models that score samples. They are pinned and mirrored as the model's are."""

import contextlib
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from vft.common.errors import Unavailable, UserError
from vft.runs.pinned_model import FEATURE_MODEL, PROMPT_MODEL, ScoringModel
from vft.spec.periodic import Validation
from vft.spec.scoring import DEFAULT_FEATURE_MODEL, DEFAULT_PROMPT_MODEL, NO_MODEL
from vft.store import OpenStore, Store
from vft_trainer.models.helper_models import mirror_helper, pin_helper
from vft_trainer.models.image_model import ImageInput, load_tokenizer
from vft_trainer.models.sources import NamedModel
from vft_trainer.models.vision_language import describes_pictures, load_config, load_processor

log = logging.getLogger(__name__)

_WHAT_IS_LOST = {FEATURE_MODEL: "likeness and copies", PROMPT_MODEL: "adherence"}


def pin_scoring_models(
    validation: Validation, earlier: Mapping[str, ScoringModel], open_store: OpenStore, scratch: Path
) -> dict[str, ScoringModel]:
    """Raises if a model that the spec names cannot be used. A default that cannot be had is left out."""
    pinned = {}
    for name, model in _wanted(validation).items():
        with _doing_without_a_default(name, model):
            pinned[name] = pin_scoring_model(name, model, earlier.get(name), open_store, scratch)
    return pinned


def pin_scoring_model(
    name: str, model: NamedModel, earlier: ScoringModel | None, open_store: OpenStore, scratch: Path
) -> ScoringModel:
    earlier = earlier if earlier and earlier.source == model.source else None
    try_out = ImageInput.of if name == FEATURE_MODEL else _try_prompt_model
    files = pin_helper(model, name, try_out, earlier, open_store, scratch)
    return ScoringModel.model_validate(dict(files) | {"source": model.source})


def mirror_scoring_models(
    validation: Validation, pinned: Mapping[str, ScoringModel], cache: Store, scratch: Path
) -> None:
    for name, model in _wanted(validation).items():
        if name in pinned:
            with _doing_without_a_default(name, model):
                mirror_helper(model, name, pinned[name], cache, scratch)


def _wanted(validation: Validation) -> dict[str, NamedModel]:
    if not (scoring := validation.scoring):
        return {}
    # A run without prompts has no use for a prompt model, unless it names one for `vft score`.
    usual_prompt_model = DEFAULT_PROMPT_MODEL if validation.prompts else NO_MODEL
    return {
        name: NamedModel(f"validation.scoring.{name}", named or default, is_needed=bool(named))
        for name, named, default in (
            (FEATURE_MODEL, scoring.feature_model, DEFAULT_FEATURE_MODEL),
            (PROMPT_MODEL, scoring.prompt_model, usual_prompt_model),
        )
        if (named or default) != NO_MODEL
    }


@contextlib.contextmanager
def _doing_without_a_default(name: str, model: NamedModel) -> Iterator[None]:
    try:
        yield
    except (UserError, Unavailable) as error:
        if model.is_needed:
            raise
        log.warning(
            "Warning: samples are not scored for %s, since the default model cannot be had: %s. Set %s to a"
            " copy of it, or to none",
            *(_WHAT_IS_LOST[name], error, model.field),
        )


def _try_prompt_model(folder: Path) -> None:
    if describes_pictures(load_config(folder)):
        load_processor(folder)
    else:
        load_tokenizer(folder)
        ImageInput.of(folder)
