"""`train.guidedTarget`."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from vft.spec.methods.base import MethodSettings

EMPTY_CAPTION = "empty"


class GuidedTarget(MethodSettings):
    scale: Annotated[float, Field(gt=1, le=100)] = 3.5
    """The scale of the guidance that was distilled into the base model. The default is 3.5."""
    min_level: Annotated[float, Field(ge=0, lt=1)] = 0.35
    """The noise level, after the shift, below which the training target has no guidance. At low levels
    guidance would amplify little but noise. The default is 0.35, or 0.68 for MiniMax-H3."""

    def other_captions(self, caption: str, trigger_words: Sequence[str]) -> dict[str, str]:
        return {EMPTY_CAPTION: ""}

    @property
    def measure(self) -> str:
        return f"a target with guidance {self.scale:g} from level {self.min_level:g}"
