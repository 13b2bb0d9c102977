"""The verdict on distilled students, as tables of scores."""

import pytest

from vft.runs.scores import Scores
from vft_trainer.judging.contender import Contender
from vft_trainer.judging.students import judge_students

TEACHERS = Scores(motion=0.2, sharpness=0.5, variety=0.2, adherence=0.5)


def step(number, **scores):
    return Contender(number, 1, {f"seed {seed}": TEACHERS.but(**scores) for seed in range(2)})


@pytest.mark.parametrize(
    ("scores", "rejected_for"),
    [
        ({"variety": 0.11, "sharpness": 0.31}, []),
        ({"variety": 0.09}, ["collapsing"]),
        ({"sharpness": 0.29}, ["blurring"]),
        ({"faults": ["frozen"]}, ["freezing"]),
        ({"faults": ["copy"]}, ["copying"]),
        ({"faults": ["leak"], "drift": 0.5}, []),
    ],
    ids=str,
)
def test_what_is_rejected(scores, rejected_for):
    verdict = judge_students(step(0), [step(100, **scores)])
    assert (verdict.candidates[0].rejected_for, verdict.recommended) == (
        rejected_for,
        None if rejected_for else 100,
    )


@pytest.mark.parametrize(
    ("later", "recommended"),
    [
        ({"variety": 0.18}, 200),
        ({"variety": 0.12}, 100),
        ({"motion": 0.6}, 100),
        ({"adherence": 0.9}, 200),
        ({"faults": ["flickering"]}, 100),
    ],
    ids=str,
)
def test_the_nearest_to_the_teacher_wins(later, recommended):
    assert judge_students(step(0), [step(100, variety=0.16), step(200, **later)]).recommended == recommended


def test_the_reason_gives_the_shares_of_the_teachers_scores():
    assert judge_students(step(0), [step(100, variety=0.16), step(200, variety=0.01)]).reason == (
        "Step 100 is recommended: it is the only one that passes; of the teacher's scores it has variety 80%,"
        " sharpness 100%, motion 100%, adherence 100%; a candidate at step 200 is rejected for collapsing."
    )


def test_variety_has_no_interval():
    (candidate,) = judge_students(step(0), [step(100)]).candidates
    assert candidate.scores.keys() - candidate.intervals.keys() == {"variety"}


def test_a_teacher_without_variety_asks_for_none():
    assert judge_students(step(0, variety=0.002), [step(100, variety=0)]).recommended == 100


@pytest.mark.parametrize("teacher", [None, Contender(0, 1, {"seed 0": Scores()})])
def test_nothing_is_recommended_without_the_teachers_scores(teacher):
    verdict = judge_students(teacher, [step(100)])
    assert (verdict.recommended, len(verdict.candidates)) == (None, 1)
