"""The verdict, as tables of scores."""

import random
import statistics

import pytest

from vft.runs.scores import Scores
from vft_trainer.judging.contender import Contender
from vft_trainer.judging.intervals import interval
from vft_trainer.judging.rules import judge

GOOD = Scores(motion=1, sharpness=1, similarity=0.5)
OF_THE_PROMPT = (0.0, 0.3, 0.1, 0.2)
"""Prompts differ in likeness by more than steps do."""


def step(number, likeness=None, *, faults=(), untriggered=(), adherence=None, noise=0, **details):
    """`faults` has one for each of the first samples, and `untriggered` one for each further sample."""
    samples = {
        f"case {place}": GOOD.but(
            likeness=None if likeness is None else likeness + offset + noise * (-1) ** place,
            adherence=adherence and adherence + place / 100 * number / 1000,
            faults=list(faults[place : place + 1]),
        )
        for place, offset in enumerate(OF_THE_PROMPT)
    }
    samples |= {
        f"plain {place}": GOOD.but(drift=0.1, likeness=likeness and 0.99, faults=[fault] if fault else [])
        for place, fault in enumerate(untriggered)
    }
    return Contender(number, details.pop("strength", 1), samples, **details)


@pytest.mark.parametrize(
    ("details", "rejected_for"),
    [
        ({}, []),
        ({"faults": ["copy"]}, ["copying"]),
        ({"faults": ["frozen"] * 2}, []),
        ({"faults": ["frozen"] * 3}, ["freezing"]),
        ({"untriggered": ["leak", None]}, ["leaking"]),
        ({"untriggered": ["leak", None, None]}, []),
        ({"faults": ["blurred"] * 4}, []),
    ],
    ids=str,
)
def test_what_is_rejected(details, rejected_for):
    verdict = judge(step(0, 0.1), [step(100, 0.4), step(200, 0.6, **details)])
    assert verdict.candidates[1].rejected_for == rejected_for
    assert verdict.recommended == (100 if rejected_for else 200)
    assert all(f"step 200 is rejected for {reason}" in verdict.reason for reason in rejected_for)


def test_a_copy_that_the_base_model_makes_too_is_not_the_fine_tunes():
    base = step(0, 0.1, faults=["copy"])
    verdict = judge(base, [step(100, 0.4, faults=["copy"]), step(200, 0.6, faults=["copy"] * 2)])
    assert verdict.recommended == 100


@pytest.mark.parametrize(
    ("contenders", "recommended", "words"),
    [
        (
            [step(100, 0.4), step(200, 0.45, noise=0.01), step(300, 0.4)],
            200,
            "clearly more like the footage (0.60)",
        ),
        ([step(100, 0.4), step(200, 0.45, noise=0.1)], 200, "cannot tell it apart from step 100"),
        ([step(100, 0.4), step(200, 0.4)], 100, "cannot tell it apart from step 200"),
        (
            [step(100, 0.4, adherence=0.9), step(200, 0.45, noise=0.1, adherence=0.5)],
            100,
            "follows the prompts",
        ),
        ([step(100, 0.2, adherence=0.9), step(200, 0.45, adherence=0.5)], 200, "clearly more like"),
        ([step(100, 0.4), step(200, 0.6, has_export=False)], 100, "the only one that passes"),
        ([step(100, 0.05)], 100, "no more like the footage than the base model"),
        ([step(100, 0.4), step(200, 0.3, untriggered=[None] * 4)], 100, "clearly more like"),
        ([step(100, held_out_loss=0.2), step(200, held_out_loss=0.3)], 100, "lowest held-out loss of the 2"),
        ([step(100), step(200)], 200, "the evidence cannot tell them apart"),
        ([step(100), step(200, faults=["flickering"] * 3)], 100, "without flicker or blur"),
        (
            [step(100, faults=["copy"]), step(200, faults=["copy"])],
            None,
            "2 candidates are rejected for copying",
        ),
        (
            [step(100, faults=["copy"]), Contender(200, 1, {"case 0": Scores()})],
            None,
            "No step is recommended",
        ),
        ([], None, "No step is recommended"),
    ],
)
def test_what_is_recommended_and_why(contenders, recommended, words):
    verdict = judge(step(0, 0.1), contenders)
    assert verdict.recommended == recommended
    assert words in verdict.reason


def test_a_step_is_recommended_at_the_strength_that_passes():
    verdict = judge(None, [step(100, 0.4, strength=0.7), step(100, 0.6, faults=["copy"])])
    assert (verdict.recommended, verdict.strength) == (100, 0.7)
    assert verdict.reason.startswith("Step 100 at strength 0.7 is recommended")


def test_a_step_gains_nothing_by_losing_its_worst_samples():
    worse = step(200, 0.38)
    worse = Contender(200, 1, {case: worse.samples[case] for case in ("case 1", "case 3")})
    assert judge(None, [step(100, 0.4), worse]).recommended == 100


@pytest.mark.parametrize("count", [2, 4, 9, 10, 64])
def test_an_interval_holds_the_true_mean_95_times_in_100(count):
    draw = random.Random(count)
    intervals = [interval([draw.gauss(3, 2) for _ in range(count)]) for _ in range(1500)]
    assert statistics.fmean(low < 3 < high for low, high in intervals) == pytest.approx(0.95, abs=0.015)
    assert interval([1.0]) is None


def test_it_says_so_if_candidates_are_out_only_for_their_deleted_exports():
    gone = [step(100, 0.6, has_export=False), step(200, 0.6, faults=["copy"], has_export=False)]
    for last in (step(300, 0.4), step(300, 0.4, faults=["copy"])):
        assert "1 candidate would pass, but can no longer be fetched" in judge(None, [*gone, last]).reason


def test_a_step_does_not_win_while_one_of_its_samples_has_not_been_checked_for_copies():
    samples = step(200, 0.6).samples
    unchecked = samples | {"case 0": samples["case 0"].but(similarity=None, likeness=None)}
    assert judge(None, [step(100, 0.4), Contender(200, 1, unchecked)]).recommended == 100


@pytest.mark.parametrize(
    ("details", "notes"),
    [
        ({"faults": ["blurred"] * 2}, []),
        ({"faults": ["blurred"] * 3}, ["Most samples of the recommended step are blurred."]),
        (
            {"faults": ["unlike"] * 3, "untriggered": [None] * 4},
            ["Most samples of the recommended step are unlike the footage."],
        ),
    ],
)
def test_a_winner_with_faults_is_not_recommended_in_silence(details, notes):
    assert list(step(100, 0.4, **details).warnings()) == notes
