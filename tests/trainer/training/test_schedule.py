"""The learning rate at each step."""

import pytest

from vft.runs.manifests import CheckpointManifest
from vft.spec.resolved import Train
from vft_trainer.commands.learning_rates import rate_stretches
from vft_trainer.training.schedule import Schedule

TO_ZERO = {"shape": "linear", "finalFraction": 0}


def resumed(schedule, *, total, after=None):
    """The schedule of a run, `after` the checkpoint that another schedule has left at some step."""
    given = {
        "lora": {"alpha": 1, "targets": ["x"]},
        "zero": {"stage": 0},
        "globalBatchSize": 1,
        "steps": total,
    }
    train = Train.model_validate(given | {"learningRate": 1, "warmupSteps": 2, "schedule": schedule})
    checkpoint = None
    if after:
        earlier, step = after
        start, end = earlier.stored_at(step)
        checkpoint = CheckpointManifest.model_construct(step=step, decay_start=start, horizon=end)
    return Schedule.of(train, total=total, resumed=checkpoint)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ({}, [0.5, 1, 1, 1, 1, 1]),
        ({"shape": "linear", "finalFraction": 0}, [0.5, 1, 0.75, 0.5, 0.25, 0]),
        ({"shape": "cosine", "finalFraction": 0.2, "decaySteps": 5}, [0.5, 1, 0.8, 0.4, 0.2, 0.2]),
        ({"shape": "cosine", "finalFraction": 0, "restarts": 1}, [0.5, 1, 0.5, 0, 0.5, 0]),
        (
            {"shape": "linear", "finalFraction": 0, "restarts": 1, "decaySteps": 5},
            [0.5, 1, 1 / 3, 2 / 3, 0, 0],
        ),
    ],
)
def test_the_learning_rate(schedule, rates):
    assert list(map(resumed(schedule, total=6).rate, range(1, 7))) == pytest.approx(rates)


@pytest.mark.parametrize("made_longer_at", range(1, 7))
def test_added_steps_get_a_decay_of_their_own_whenever_they_are_added(made_longer_at):
    schedule = resumed(TO_ZERO, total=6)
    rates = []
    for step in range(1, 12):  # It is resumed after every step.
        rates.append(schedule.rate(step))
        schedule = resumed(TO_ZERO, total=11 if step >= made_longer_at else 6, after=(schedule, step))
    assert rates == pytest.approx([0.5, 1, 0.75, 0.5, 0.25, 0, 1, 0.75, 0.5, 0.25, 0])


@pytest.mark.parametrize(
    ("before", "now", "total", "rates"),
    [
        (TO_ZERO, TO_ZERO, 7, [1]),
        ({}, TO_ZERO, 9, [1, 0.5, 0]),
        (TO_ZERO, TO_ZERO | {"decaySteps": 10}, 9, [3 / 8, 2 / 8, 1 / 8]),
        (TO_ZERO, {}, 8, [1, 1]),
    ],
    ids=["one more step", "a decay after a constant rate", "a stated end", "a constant rate after a decay"],
)
def test_the_rates_of_a_finished_run_that_goes_on(before, now, total, rates):
    schedule = resumed(now, total=total, after=(resumed(before, total=6), 6))
    assert list(map(schedule.rate, range(7, total + 1))) == pytest.approx(rates)


def test_the_check_shows_each_stretch_that_is_left():
    schedule = resumed(TO_ZERO, total=11, after=(resumed(TO_ZERO, total=6), 1))
    assert list(map(str, rate_stretches(schedule, done=1, total=11))) == [
        "steps 2 to 2: from 1 to 1, warming up",
        "steps 3 to 6: from 0.75 to 0, linear",
        "steps 7 to 11: from 1 to 0, linear",
    ]
