"""`verdict.json`: which of a run's exports to ship, and the evidence for that."""

from typing import Literal

from vft.common.records import Record, Versioned
from vft.runs import paths, record_files
from vft.store import Store

Rejection = Literal["copying", "freezing", "leaking"]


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
    """The scores of the model before it was trained."""
    candidates: list[Candidate] = []


def load_verdict(output: Store) -> RunVerdict | None:
    return record_files.find_intact(output, paths.VERDICT, RunVerdict)
