"""The learning rate at each step."""

import pytest

from vft.spec.resolved import Train
from vft_trainer.training.schedule import Schedule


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
    given = {"lora": {"alpha": 1, "targets": ["x"]}, "zero": {"stage": 0}, "globalBatchSize": 1, "steps": 6}
    train = Train.model_validate(given | {"learningRate": 1, "warmupSteps": 2, "schedule": schedule})
    assert list(map(Schedule.of(train, total=6, earlier=None).rate, range(1, 7))) == pytest.approx(rates)
