"""Rejects the candidates that copy, freeze or leak, ranks the rest, and says why."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from vft.common.formatting import counted, some_of
from vft.runs.verdict import Candidate, Rejection, RunVerdict
from vft_trainer.judging.contender import Contender
from vft_trainer.judging.intervals import is_clearly_above

_CHECKS = ("sharpness", "similarity")
"""A score that every sample gets with the checks that need no model, and one from the check for copies."""

Choice = tuple[Contender, str]
"""A winner, and why it wins."""


def judge(base: Contender | None, contenders: Sequence[Contender]) -> RunVerdict:
    def choose(passing: Sequence[Contender]) -> Choice:
        return _by_likeness(passing, base, _Names(contenders)) or _without_likeness(passing)

    return verdict_on(base, contenders, [contender.rejections(base) for contender in contenders], choose)


def verdict_on(
    base: Contender | None,
    contenders: Sequence[Contender],
    rejected_for: Sequence[list[Rejection]],
    choose: Callable[[Sequence[Contender]], Choice],
) -> RunVerdict:
    """`rejected_for` has each contender's faults, and `choose` is given those that pass."""
    candidates = list(map(Contender.candidate, contenders, rejected_for))
    verdict = RunVerdict(reason="", base=base.candidate([]) if base else None, candidates=candidates)
    # A step whose scores are still to come, or were lost, must not win for want of a check.
    checks = {score: {case for one in contenders for case in one.values(score)} for score in _CHECKS}
    passing = [
        contender
        for contender, candidate in zip(contenders, candidates, strict=True)
        if contender.has_export and not candidate.rejected_for
        if all(contender.has_all(score, cases) for score, cases in checks.items() if cases)
    ]
    rejections = list(_rejections(candidates))
    if not passing:
        causes = rejections or ["none that can be fetched has its samples and their scores"]
        return verdict.but(reason=f"No step is recommended: {'; '.join(causes)}.")
    names = _Names(contenders)
    winner, why = choose(passing)
    reason = "; ".join([f"{names.of(winner).capitalize()} is recommended: {why}", *rejections])
    return verdict.but(recommended=winner.step, strength=winner.strength, reason=f"{reason}.")


class _Names:
    """Names the strength only where there is a choice of it, or it is not the trained one."""

    def __init__(self, contenders: Sequence[Contender]) -> None:
        self._has_strengths = any(contender.strength != 1 for contender in contenders)

    def of(self, contender: Contender) -> str:
        return f"step {contender.step}" + (
            f" at strength {contender.strength:g}" if self._has_strengths else ""
        )


def _by_likeness(passing: Sequence[Contender], base: Contender | None, names: _Names) -> Choice | None:
    """The likest wins, unless one that cannot be told from it clearly follows the prompts better."""
    if not all(contender.values("likeness") for contender in passing):
        return None
    # A sample that failed must not move its step's mean, so each is measured from its case's average.
    values = [contender.values("likeness") for contender in passing]
    usual = {
        case: statistics.fmean(own[case] for own in values if case in own) for own in values for case in own
    }

    def rank(contender: Contender) -> tuple[float, int, float]:
        lead = statistics.fmean(value - usual[case] for case, value in contender.values("likeness").items())
        return -lead, contender.step, abs(contender.strength - 1)

    leader, *others = sorted(passing, key=rank)
    close = [other for other in others if not _is_clearly_better(leader, other, "likeness")]
    if better := next((other for other in close if _is_clearly_better(other, leader, "adherence")), None):
        why = f"it follows the prompts better than {names.of(leader)}, and is as like the footage"
        return better, why + _against_the_base(better, base)
    likeness = statistics.fmean(leader.values("likeness").values())
    if not others:
        why = f"it is the only one that passes, with a likeness of {likeness:.2f}"
    elif close:
        why = (
            f"it is the most like the footage ({likeness:.2f}), but the evidence cannot tell it apart from"
            f" {some_of([names.of(other) for other in close])}"
        )
    else:
        why = f"it is clearly more like the footage ({likeness:.2f}) than any other that passes"
    return leader, why + _against_the_base(leader, base)


def _against_the_base(winner: Contender, base: Contender | None) -> str:
    own, of_base = paired_values(winner, base, "likeness") if base else ([], [])
    return (
        "; yet it is no more like the footage than the base model" if own and sum(own) <= sum(of_base) else ""
    )


def _without_likeness(passing: Sequence[Contender]) -> Choice:
    sound = [contender for contender in passing if not contender.is_degraded()] or passing
    among = "that pass" if len(sound) == len(passing) else "that pass without flicker or blur"
    if len(sound) == 1:
        return sound[0], "it is the only one that passes" + (
            " without flicker or blur" if len(passing) > 1 else ""
        )
    if measured := [contender for contender in sound if contender.held_out_loss is not None]:
        winner = min(measured, key=lambda one: (one.held_out_loss, one.step, abs(one.strength - 1)))
        return winner, f"it has the lowest held-out loss of the {len(measured)} {among}"
    winner = min(sound, key=lambda one: (-one.step, abs(one.strength - 1)))
    return winner, (
        f"it is the last of the {len(sound)} {among}, but without likeness or held-out clips the evidence"
        " cannot tell them apart"
    )


def paired_values(one: Contender, other: Contender, score: str) -> tuple[list[float], list[float]]:
    first, second = one.values(score), other.values(score)
    cases = [case for case in first if case in second]
    return [first[case] for case in cases], [second[case] for case in cases]


def _is_clearly_better(one: Contender, other: Contender, score: str) -> bool:
    return is_clearly_above(*paired_values(one, other, score))


def _rejections(candidates: Sequence[Candidate]) -> Iterator[str]:
    for reason in dict.fromkeys(reason for candidate in candidates for reason in candidate.rejected_for):
        steps = [candidate.step for candidate in candidates if reason in candidate.rejected_for]
        if len(steps) > 1:
            yield f"{len(steps)} candidates are rejected for {reason}, the first at step {steps[0]}"
        else:
            yield f"a candidate at step {steps[0]} is rejected for {reason}"
    if gone := sum(not candidate.has_export and not candidate.rejected_for for candidate in candidates):
        yield f"{counted(gone, 'candidate')} would pass, but can no longer be fetched"
