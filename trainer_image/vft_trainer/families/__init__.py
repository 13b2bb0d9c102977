"""The model families that can be trained. A new one is a file here and a line in the table."""

from vft.common.errors import UserError
from vft.runs.pinned_model import PinnedModel
from vft_trainer.families.base import Family
from vft_trainer.families.cogvideox import CogVideoX
from vft_trainer.families.hunyuan_video import HunyuanVideo15
from vft_trainer.families.longcat import LongCatImage, LongCatImageEdit
from vft_trainer.families.ltx import Ltx
from vft_trainer.families.ltx2 import Ltx2
from vft_trainer.families.minimax_h3 import MiniMaxH3
from vft_trainer.families.modelscope import ModelScope
from vft_trainer.families.qwen import QwenImage, QwenImageEdit
from vft_trainer.families.wan import Wan
from vft_trainer.families.wan_vace import WanVace

__all__ = ["Family", "family_for_pipeline", "family_of"]

FAMILIES: tuple[type[Family], ...] = (
    CogVideoX,
    Ltx,
    Ltx2,
    Wan,
    WanVace,
    HunyuanVideo15,
    MiniMaxH3,
    QwenImage,
    QwenImageEdit,
    LongCatImage,
    LongCatImageEdit,
    ModelScope,
)


def family_for_pipeline(pipeline: str, source: str) -> type[Family]:
    known = {name: family for family in FAMILIES for name in family.pipelines}
    if pipeline not in known:
        raise UserError(
            f"model.source {source} is a {pipeline}, and only these can be trained: {', '.join(known)}"
        )
    return known[pipeline]


def family_of(model: PinnedModel) -> Family:
    family = next(family for family in FAMILIES if family.name == model.family)
    return family(model.configs, model.task, model.denoisers, model.has_plain_captions, model.subfolders)
