"""The fields of `validation.scoring`, which name the models that score samples."""

from vft.spec.section import Section
from vft.spec.values import Location


class Scoring(Section):
    feature_model: Location = "facebook/dinov2-small"
    """The model whose features give likeness and copies: a Hub id, an `s3://` prefix or a folder."""
