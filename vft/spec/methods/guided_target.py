"""`train.guidedTarget`."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from vft.spec.methods.base import MethodSettings

EMPTY_CAPTION = "empty"


class GuidedTarget(MethodSettings):
    scale: Annotated[float, Field(gt=1, le=100)] = 3.5
    """The strength of the guidance that is distilled into the base."""
    min_level: Annotated[float, Field(ge=0, lt=1)] = 0.35
    """Below this noise level, after the shift, the target is the plain one, since guidance would there
    multiply little but noise."""

    def other_captions(self, caption: str, trigger_words: Sequence[str]) -> dict[str, str]:
        return {EMPTY_CAPTION: ""}

    @property
    def measure(self) -> str:
        return f"a target with guidance {self.scale:g} from level {self.min_level:g}"
