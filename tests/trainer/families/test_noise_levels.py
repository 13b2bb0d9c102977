import bisect
import collections
import math
import statistics

import pytest

from tests.harness.released import RELEASED, released_family
from vft.spec import Bucket
from vft.spec.train import Timesteps
from vft_trainer.families.noise_levels import noise_level

QUANTILES = [(number + 0.5) / 1000 for number in range(1000)]


def levels(distribution, shift, within=(0, 1)):
    return [noise_level(each, Timesteps(distribution=distribution), shift, within) for each in QUANTILES]


def test_uniform_levels_are_their_quantiles():
    assert levels("uniform", 1) == pytest.approx(QUANTILES, abs=1e-8)


def test_a_shift_moves_the_mean_of_the_logit():
    logits = [math.log(level / (1 - level)) for level in levels("logitNormal", 3)]
    assert (statistics.fmean(logits), statistics.pstdev(logits)) == pytest.approx((math.log(3), 1), abs=1e-2)


@pytest.mark.parametrize("distribution", ["uniform", "logitNormal", "stretchedLogitNormal"])
@pytest.mark.parametrize("within", [(0, 0.875), (0.875, 1)])
def test_an_expert_gets_its_part_of_the_distribution(distribution, within):
    part = levels(distribution, 3, within)
    expected = [level for level in levels(distribution, 3) if within[0] <= level < within[1]]
    assert within[0] < min(part) < max(part) < within[1]
    assert statistics.quantiles(part) == pytest.approx(statistics.quantiles(expected), abs=2e-3)


EDGES = (0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98)
SHIFT_3 = (1.4, 12.2, 26.5, 21.2, 25.0, 10.4, 3.0, 0.3)
SHIFT_5 = (0.3, 5.0, 16.9, 18.9, 31.0, 18.7, 8.0, 1.1)
UNIFORM = (25, 25, 20, 10, 10, 5, 3, 2)
LTX_2 = (4.0, 6.4, 12.3, 13.3, 25.8, 20.6, 13.0, 4.6)
THEIR_SHARES = {
    ("CogVideoX", None): UNIFORM,
    ("text-to-video-ms", None): UNIFORM,
    ("LTX-Video", None): (3.7, 5.6, 10.3, 11.8, 24.8, 22.2, 15.6, 6.0),
    ("LTX-2", None): LTX_2,
    ("720P", None): SHIFT_5,
    ("Wan2.1", None): SHIFT_3,
    ("TI2V", None): SHIFT_5,
    ("T2V-A14B", "highNoise"): (0, 0, 0, 0, 13.0, 41.2, 34.5, 11.3),
    ("T2V-A14B", "lowNoise"): (1.8, 15.3, 32.9, 26.5, 23.5, 0, 0, 0),
    ("I2V-A14B", "highNoise"): (0, 0, 0, 0, 0, 67.3, 28.7, 4.0),
    ("I2V-A14B", "lowNoise"): (1.6, 14.1, 30.7, 24.6, 29.0, 0, 0, 0),
    ("HunyuanVideo", None): (1.4, 12.2, 26.5, 21.2, 25.1, 10.3, 3.0, 0.3),
    ("MiniMax-H3", None): (2.7, 5.0, 8.6, 8.7, 17.9, 18.4, 19.0, 19.7),
    ("Qwen-Image", None): (3.0, 18.6, 30.8, 20.2, 19.5, 6.4, 1.5, 0.1),
    ("LongCat", None): (1.2, 11.3, 25.7, 21.2, 25.9, 11.1, 3.4, 0.3),
}
"""By a part of a model's name and its expert: the percentage of draws between the EDGES, in two million draws
of the other trainer's sampler. docs/adding-a-family.md has each trainer's commit."""


def shares(family, shift):
    timesteps = Timesteps(distribution=family.limits.defaults.timesteps)
    drawn = (noise_level(quantile, timesteps, shift, family.noise.levels) for quantile in QUANTILES)
    counts = collections.Counter(bisect.bisect(EDGES, level) for level in drawn)
    return [counts[place] / 10 for place in range(len(EDGES) + 1)]


@pytest.mark.parametrize(
    ("source", "expert"),
    [
        (source, expert)
        for source in RELEASED
        for expert in (["highNoise", "lowNoise"] if "A14B" in source else [None])
    ],
)
def test_every_model_has_at_least_half_of_its_usual_trainers_draws_in_each_range(source, expert):
    theirs = next(
        found for (part, whose), found in THEIR_SHARES.items() if part in source and whose == expert
    )
    family = released_family(source, expert=expert)
    ours = shares(family, family.noise.shift(family.limits.defaults.bucket))
    assert all(own >= other / 2 for own, other in zip(ours, theirs, strict=True) if other >= 4), ours


def test_ltx_2_draws_as_its_makers_do_for_the_video_and_for_its_sound():
    family = released_family("Lightricks/LTX-2")
    assert shares(family, family.noise.shift(family.limits.defaults.bucket)) == pytest.approx(LTX_2, abs=0.3)
    of_the_sound = (11.2, 24.0, 28.2, 15.5, 13.8, 4.8, 1.7, 0.7)
    assert shares(family, family.noise.sound_shift(126)) == pytest.approx(of_the_sound, abs=0.3)


def test_ltx_2_stays_near_its_makers_beyond_the_end_of_our_line_of_shifts():
    family = released_family("Lightricks/LTX-2")
    ours = shares(family, family.noise.shift(Bucket(frames=241, height=704, width=1280)))
    assert ours == pytest.approx((3.2, 4.3, 6.9, 8.2, 20.6, 23.8, 22.0, 11.0), rel=0.4)
