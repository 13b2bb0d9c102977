"""`verdict.json`: which of a run's exports to ship, and the evidence for that."""

from typing import Literal

from vft.common.records import Record, Versioned
from vft.protocol.stages import Recommendation
from vft.runs import paths, record_files
from vft.runs.scores import Scores
from vft.store import Store

Rejection = Literal["copying", "freezing", "leaking", "collapsing", "blurring"]
"""The last two are for a distilled student that has lost its teacher's variety or sharpness."""


class Candidate(Record):
    """One step at one strength."""

    step: int
    strength: float = 1
    scores: dict[str, float] = {}
    """The mean of each score over the candidate's samples."""
    intervals: dict[str, tuple[float, float]] = {}
    """The 95% interval of each mean that has more than one sample."""
    rejected_for: list[Rejection] = []
    has_export: bool = True


class RunVerdict(Versioned):
    recommended: int | None = None
    """The step to ship. It is None if every candidate is rejected, or if there is none yet."""
    strength: float | None = None
    """The strength at which to use that step."""
    reason: str
    base: Candidate | None = None
    """The scores of the model before it was trained, which in a distillation is the teacher."""
    candidates: list[Candidate] = []
    footage: Scores = Scores()
    """What is usual in the run's own footage."""
    notes: list[str] = []
    """A sentence for each thing that could not be checked, and for each usual fault of the winner."""

    def to_json(self) -> bytes:
        """Unlike other records, it writes its nulls, so that `recommended` is always there."""
        return self.model_dump_json(indent=2).encode() + b"\n"

    def recommendation(self) -> Recommendation | None:
        """What the status shows, once there is a candidate."""
        if not self.candidates:
            return None
        return Recommendation(
            step=self.recommended, strength=self.strength, reason=self.reason, newest=self.candidates[-1].step
        )


def load_recommendation(output: Store) -> Recommendation | None:
    return verdict.recommendation() if (verdict := load_verdict(output)) else None


def verdict_or_damage(output: Store) -> tuple[RunVerdict | None, list[str]]:
    """Any verdict, and a sentence if its file is damaged. For screens, whose viewers see no log."""
    try:
        return record_files.find(output, paths.VERDICT, RunVerdict), []
    except record_files.Damaged as error:
        return None, [str(error)]


def load_verdict(output: Store) -> RunVerdict | None:
    return record_files.find_intact(output, paths.VERDICT, RunVerdict)
