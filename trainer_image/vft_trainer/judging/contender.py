"""One step at one strength, with the scores of its samples."""

import statistics
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from vft.runs.scores import Fault, Scores
from vft.runs.verdict import Candidate, Rejection
from vft_trainer.judging.intervals import interval

_SCORES = ("likeness", "adherence", "motion", "flicker", "sharpness", "variety", "drift", "similarity")

Case = str
"""A prompt with a seed, by which the samples of two contenders are paired."""


@dataclass(frozen=True)
class Contender:
    step: int
    strength: float
    samples: Mapping[Case, Scores]
    held_out_loss: float | None = None
    has_export: bool = True

    def values(self, score: str) -> dict[Case, float]:
        """By case. Likeness leaves out prompts without the trigger, which should not show the footage."""
        samples = self.samples
        if score == "likeness":
            samples = {case: scores for case, scores in samples.items() if scores.drift is None} or samples
        found = {case: getattr(scores, score) for case, scores in samples.items()}
        return {case: value for case, value in found.items() if value is not None}

    def share_with(self, fault: Fault, among: Collection[Case]) -> float:
        return sum(fault in self.samples[case].faults for case in among) / max(len(among), 1)

    def rejections(self, base: "Contender | None") -> list[Rejection]:
        """One copy is enough, unless the base model gave one for the same case."""
        not_ours = (
            {case for case, scores in base.samples.items() if "copy" in scores.faults} if base else set()
        )
        reasons: dict[Rejection, bool] = {
            "copying": self.share_with("copy", self.samples.keys() - not_ours) > 0,
            "freezing": self.share_with("frozen", self.values("motion")) > 0.5,
            "leaking": self.share_with("leak", self.values("drift")) >= 0.5,
        }
        return [reason for reason, holds in reasons.items() if holds]

    def is_degraded(self) -> bool:
        """Whether most of its samples flicker or are blurred."""
        return (
            max(self.share_with("flickering", self.samples), self.share_with("blurred", self.samples)) > 0.5
        )

    def warnings(self) -> Iterator[str]:
        """A sentence for each fault that most of its samples have, and that does not keep it from winning."""
        shares = {
            "flicker": self.share_with("flickering", self.samples),
            "are blurred": self.share_with("blurred", self.samples),
            "are unlike the footage": self.share_with("unlike", self.values("likeness")),
        }
        for fault, share in shares.items():
            if share > 0.5:
                yield f"Most samples of the recommended step {fault}."

    def has_all(self, score: str, cases: Collection[Case]) -> bool:
        """Whether it has the score at all, and for each of its samples that is of one of these cases."""
        values = self.values(score)
        return bool(values) and all(case in values for case in self.samples if case in cases)

    def candidate(self, rejected_for: list[Rejection]) -> Candidate:
        found = {score: list(values.values()) for score in _SCORES if (values := self.values(score))}
        means = {score: statistics.fmean(values) for score, values in found.items()}
        if self.held_out_loss is not None:
            means["heldOutLoss"] = self.held_out_loss
        found.pop("variety", None)  # Its values are distances between the samples, and so not independent.
        return Candidate(
            step=self.step,
            strength=self.strength,
            scores=means,
            intervals={score: ends for score, values in found.items() if (ends := interval(values))},
            rejected_for=rejected_for,
            has_export=self.has_export,
        )
