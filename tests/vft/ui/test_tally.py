"""The statistic behind the tally of blind choices."""

import collections

import numpy as np
import pytest

from vft.client.browsing.tally import CLEAR, doubt, tally_of


def results(**counts):
    """`ab=3` stands for three wins of a over b."""
    return [(*pair, False) for pair, count in counts.items() for _ in range(count)]


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (8, 0), (3, 7), (40, 22)])
def test_doubt_is_the_likelihood_ratio_that_it_claims_to_be(wins, losses):
    coins = np.linspace(0.5, 1, 200_001)
    favouring = np.mean(coins**wins * (1 - coins) ** losses)
    assert doubt(wins, losses) == pytest.approx(0.5 ** (wins + losses) / favouring, rel=1e-3)


def test_a_viewer_who_guesses_and_stops_at_the_first_clear_lead_is_rarely_misled():
    undecided, misled = {0: 1.0}, 0.0
    for count in range(1, 81):
        following = collections.defaultdict(float)
        for wins, chance in undecided.items():
            following[wins] += chance / 2
            following[wins + 1] += chance / 2
        clear = {
            wins
            for wins in following
            if tally_of("ab", results(ab=wins, ba=count - wins)).confidence >= CLEAR
        }
        misled += sum(following[wins] for wins in clear)
        undecided = {wins: chance for wins, chance in following.items() if wins not in clear}
    assert 0.01 < misled < 1 - CLEAR


def test_eight_wins_in_a_row_are_clear_and_ties_are_no_evidence():
    assert tally_of("ab", results(ba=7) + [("b", "a", True)] * 50).confidence < CLEAR
    tally = tally_of("ab", results(ba=8))
    assert (tally.standings[0].candidate, tally.confidence >= CLEAR) == ("b", True)


def test_a_leader_must_beat_each_rival_and_not_only_a_weak_one_often():
    tally = tally_of("abc", results(ac=60, bc=10, ba=3, ab=1))
    assert [standing.candidate for standing in tally.standings] == ["b", "a", "c"]
    assert (tally.closest_rival, tally.against_closest, tally.confidence) == ("a", (3, 1), 0)


def test_thousands_of_choices_do_not_overflow():
    assert tally_of("ab", results(ab=1500)).confidence == 1
