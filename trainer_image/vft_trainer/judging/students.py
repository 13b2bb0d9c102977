"""The verdict on a distilled student, whose loss says little: how near its scores come to its teacher's."""

import statistics
from collections.abc import Iterator, Sequence

from vft.runs.verdict import Rejection, RunVerdict
from vft_trainer.judging.contender import Contender
from vft_trainer.judging.rules import Choice, paired_values, verdict_on

_COMPARED = ("variety", "sharpness", "motion", "adherence", "likeness")
_MAY_EXCEED = {"adherence", "likeness"}
"""Too much of any other score is a fault too: noise is sharp, moves, and differs between seeds."""
_LEAST_SHARES: dict[Rejection, tuple[str, float]] = {
    "collapsing": ("variety", 0.5),
    "blurring": ("sharpness", 0.6),
}
"""A student is rejected if it has less than this share of one of its teacher's scores."""
_NEGLIGIBLE = 0.01
"""Where the teacher's mean is lower, a share of it would be mostly noise."""


def judge_students(teacher: Contender | None, students: Sequence[Contender]) -> RunVerdict:
    """The teacher is the run's step 0. No student is recommended before that has its scores."""
    rejections = [_rejections(student, teacher) for student in students]
    if teacher and teacher.values("sharpness"):
        return verdict_on(teacher, students, rejections, lambda passing: _nearest(passing, teacher))
    return RunVerdict(
        reason="No step is recommended: the teacher, at step 0, has no scored samples to compare with.",
        candidates=list(map(Contender.candidate, students, rejections)),
    )


def unchecked(students: Sequence[Contender]) -> Iterator[str]:
    if students and not any(student.values("variety") for student in students):
        yield (
            "Variety was not measured, so a student that gives one video for every seed would pass;"
            " list two or more validation.rendering.seeds."
        )


def _rejections(student: Contender, teacher: Contender | None) -> list[Rejection]:
    """A student cannot leak: its teacher has learnt the trigger, and its samples drift in any case."""
    found: list[Rejection] = [reason for reason in student.rejections(teacher) if reason != "leaking"]
    shares = _shares(student, teacher) if teacher else {}
    return found + [
        reason for reason, (score, least) in _LEAST_SHARES.items() if shares.get(score, 1) < least
    ]


def _shares(student: Contender, teacher: Contender) -> dict[str, float]:
    """Each of the student's means as a share of the teacher's, over the prompts and seeds that both have."""
    pairs = {score: paired_values(student, teacher, score) for score in _COMPARED}
    return {
        score: sum(own) / sum(theirs)
        for score, (own, theirs) in pairs.items()
        if theirs and statistics.fmean(theirs) >= _NEGLIGIBLE
    }


def _nearest(passing: Sequence[Contender], teacher: Contender) -> Choice:
    def distance(student: Contender) -> float:
        """Half the teacher's score is as far from it as twice that score."""
        gaps = [
            1 - min(share, 1 if score in _MAY_EXCEED else 1 / max(share, 1))
            for score, share in _shares(student, teacher).items()
        ]
        return statistics.fmean(gaps or [1])

    sound = [student for student in passing if not student.is_degraded()] or passing
    winner = min(sound, key=lambda student: (distance(student), -student.step, abs(student.strength - 1)))
    why = f"of the {len(sound)} that pass, its scores are nearest to the teacher's"
    if len(sound) == 1:
        why = "it is the only one that passes"
    why += "" if len(sound) == len(passing) else " (those that flicker or are blurred aside)"
    shares = [f"{score} {share:.0%}" for score, share in _shares(winner, teacher).items()]
    return winner, why + (f"; of the teacher's scores it has {', '.join(shares)}" if shares else "")
