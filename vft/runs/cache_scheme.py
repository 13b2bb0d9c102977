"""How a run's cache entries are named and grouped, as its scan has decided."""

from vft.common.records import Record
from vft.spec import Bucket

FIRST_FRAME = "firstFrame"
"""The one role that a combined cache entry holds beside its target."""
LOSS_MASK = "lossMask"
"""The one role that every task has."""


class ConditionScheme(Record):
    """How the conditions of one role are cached."""

    encoder: str
    """Names the encoder with its settings, and the folder of its entries."""
    is_video: bool
    """Whether a listed file is cut as the target is. If not, it gives one frame."""
    is_from_target: bool
    """Whether an example that lists no file gets an entry from its target's file."""
    joined_to: str | None = None
    """The role with which it is encoded into one entry."""


class CacheScheme(Record):
    """What the model's family decides about the run's cache entries."""

    latents: str
    texts: str
    """Each names an encoder with its settings, and the folder of its entries."""
    conditions: dict[str, ConditionScheme] = {}
    """By role."""
    roles_in_texts: list[str] = []
    """The roles that the text encoder is shown together with the caption."""
    combined: str | None = None
    """The folder of this task's combined entries, which are read but never written."""
    still_buckets: list[Bucket]
    """The buckets that a still picture can go to."""
    tiled_buckets: list[Bucket]
