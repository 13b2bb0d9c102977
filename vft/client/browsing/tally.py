"""From choices between pairs to the candidate that is preferred, and how sure that is."""

import collections
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

C = TypeVar("C", bound=Hashable)

CLEAR = 0.95
"""The confidence from which a lead is called clear."""


@dataclass(frozen=True)
class Standing(Generic[C]):
    candidate: C
    wins: int
    losses: int
    ties: int
    share: float
    """The mean over its rivals of how often it is preferred to them, with one win and one loss added."""


@dataclass(frozen=True)
class Tally(Generic[C]):
    standings: list[Standing[C]]
    """From the most preferred."""
    closest_rival: C
    """The candidate against which the leader has the weakest evidence."""
    against_closest: tuple[int, int]
    """The leader's wins and losses against that rival."""
    confidence: float
    """How sure it is that the leader is preferred to each of the others."""


def tally_of(candidates: Sequence[C], results: Iterable[tuple[C, C, bool]]) -> Tally[C]:
    """Each result has the preferred candidate, the other, and whether it was a tie after all."""
    wins = collections.Counter[tuple[C, C]]()
    ties = collections.Counter[C]()
    for first, second, is_tie in results:
        if is_tie:
            ties.update([first, second])
        else:
            wins[first, second] += 1

    def standing(candidate: C) -> Standing[C]:
        records = [
            (wins[candidate, rival], wins[rival, candidate]) for rival in candidates if rival != candidate
        ]
        share = sum((won + 1) / (won + lost + 2) for won, lost in records) / len(records)
        won, lost = map(sum, zip(*records, strict=True))
        return Standing(candidate, won, lost, ties[candidate], share)

    standings = sorted(map(standing, candidates), key=lambda standing: -standing.share)
    leader, *rivals = (standing.candidate for standing in standings)
    closest = max(rivals, key=lambda rival: doubt(wins[leader, rival], wins[rival, leader]))
    record = wins[leader, closest], wins[closest, leader]
    # Any of the candidates might have come to lead by luck.
    return Tally(standings, closest, record, max(1 - len(candidates) * doubt(*record), 0))


def doubt(wins: int, losses: int) -> float:
    """A p-value for "it is preferred no more than half the time" that holds however often one looks.

    It is the likelihood of a fair coin, over the mean likelihood of all coins that favour the candidate.
    By Ville's inequality, the chance that it ever falls to p for a candidate that is no better is at most p.
    """
    count = wins + losses
    tail = sum(math.comb(count + 1, fewer) for fewer in range(wins + 1))
    return (count + 1) * math.comb(count, wins) / tail
