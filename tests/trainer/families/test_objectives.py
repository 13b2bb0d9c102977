import math
import statistics

import pytest

from vft.spec.model import Timesteps
from vft_trainer.families.objectives import noise_level

QUANTILES = [(number + 0.5) / 1000 for number in range(1000)]


def levels(distribution, shift, within=(0, 1)):
    return [noise_level(each, Timesteps(distribution=distribution), shift, within) for each in QUANTILES]


def test_uniform_levels_are_their_quantiles():
    assert levels("uniform", 1) == pytest.approx(QUANTILES, abs=1e-8)


def test_a_shift_moves_the_mean_of_the_logit():
    logits = [math.log(level / (1 - level)) for level in levels("logitNormal", 3)]
    assert (statistics.fmean(logits), statistics.pstdev(logits)) == pytest.approx((math.log(3), 1), abs=1e-2)


@pytest.mark.parametrize("distribution", ["uniform", "logitNormal"])
@pytest.mark.parametrize("within", [(0, 0.875), (0.875, 1)])
def test_an_expert_gets_its_part_of_the_distribution(distribution, within):
    part = levels(distribution, 3, within)
    expected = [level for level in levels(distribution, 3) if within[0] <= level < within[1]]
    assert within[0] < min(part) < max(part) < within[1]
    assert statistics.quantiles(part) == pytest.approx(statistics.quantiles(expected), abs=2e-3)
