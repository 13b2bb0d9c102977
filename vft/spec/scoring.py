"""The fields of `validation.scoring`, which name the models that score samples."""

from typing import Annotated

from pydantic import Field, StrictInt

from vft.spec.section import Section
from vft.spec.values import Location, Text

DEFAULT_FEATURE_MODEL = "facebook/dinov2-small"
DEFAULT_PROMPT_MODEL = "google/siglip-base-patch16-224"
NO_MODEL = "none"


class Scoring(Section):
    feature_model: Location | None = None
    """The image model whose features measure likeness and find copies: a Hugging Face Hub id, an `s3://`
    prefix, a folder, or `none`. If unset, `facebook/dinov2-small` is used, provided that the Hub can be
    reached."""
    prompt_model: Location | None = None
    """The model that judges how well a sample follows its prompt: a SigLIP, a CLIP, a video-language model,
    or `none`. If unset, `google/siglip-base-patch16-224` is used, provided that the Hub can be reached."""
    class_word: Text | None = None
    """The words that the prompt model reads in place of the trigger word, such as "a woman". If unset, the
    trigger word is left out of the prompt."""
    max_windows: Annotated[StrictInt, Field(ge=1, le=20_000)] = 2000
    """The most training windows with which samples are compared to find copies. The windows are spread over
    the sets. The default is 2000."""
