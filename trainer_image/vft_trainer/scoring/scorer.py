"""What a scorer is, and what it is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from vft.runs.scores import Scores
from vft.spec.rendering import Prompt
from vft_trainer.scoring.reading import Frames


@dataclass(frozen=True)
class Video:
    """A video or a picture to score. It is decoded when a scorer wants it, so that few are in memory."""

    read: Callable[[], Frames]
    prompt: Prompt | None = None
    base: "Video | None" = None
    """What the base model rendered for the same prompt and seed."""
    other_seeds: "tuple[Video, ...]" = ()
    """What the same model rendered for the same prompt with its other seeds, where variety is measured."""


class Scorer(Protocol):
    """Making one loads its model, and reads what it needs of the footage."""

    def score(self, video: Video) -> Scores:
        """Its own scores and faults. The others are left unset."""

    def usual(self) -> Scores:
        """Its scores for a usual window of the footage."""
