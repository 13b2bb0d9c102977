"""The model families that can be trained. A new one is a file here and a line in the table."""

from vft.errors import UserError
from vft.runfiles import PinnedModel
from vft_trainer.families.base import Family
from vft_trainer.families.cogvideox import CogVideoX

__all__ = ["Family", "family_for_pipeline", "family_of"]

_BY_PIPELINE: dict[str, type[Family]] = {
    "CogVideoXPipeline": CogVideoX,
}


def family_for_pipeline(pipeline: str, source: str) -> type[Family]:
    if pipeline not in _BY_PIPELINE:
        known = ", ".join(_BY_PIPELINE)
        raise UserError(f"model.source {source} is a {pipeline}, and only these can be trained: {known}")
    return _BY_PIPELINE[pipeline]


def family_of(model: PinnedModel) -> Family:
    return {family.name: family for family in _BY_PIPELINE.values()}[model.family](model.configs)
