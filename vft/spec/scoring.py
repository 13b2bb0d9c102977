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
    """The image model whose features give likeness and find copies: a Hub id, an `s3://` prefix, a folder, or
    `none`. If unset it is facebook/dinov2-small, provided that the Hub can be reached."""
    prompt_model: Location | None = None
    """The model that judges how well a sample follows its prompt: a SigLIP or CLIP, a video-language model,
    or `none`. If unset it is google/siglip-base-patch16-224, provided that the Hub can be reached."""
    class_word: Text | None = None
    """What the prompt model reads in place of a trigger word, such as "a woman". If unset, the trigger word
    is left out."""
    max_windows: Annotated[StrictInt, Field(ge=1, le=20_000)] = 2000
    """Samples are searched for copies of at most this many training windows, spread over the sets."""
