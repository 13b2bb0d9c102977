"""The distributions from which noise levels are drawn. A level runs from 0, clean, to 1, pure noise."""

import bisect
import math
from statistics import NormalDist

from vft.spec.train import Timesteps

_EDGE = 1e-9
_NORMAL = NormalDist()

_STRETCHED_QUANTILES = (0.005, 0.999)
"""The quantiles of the logit-normal that LTX's makers stretch to the levels 0 and 1."""
_UNIFORM_SHARE = 0.1
"""The share of their draws that is uniform instead."""
_LEVELS_SEARCHED = 2**24


def trained_levels(timesteps: Timesteps, served: tuple[float, float]) -> tuple[float, float]:
    return max(timesteps.levels[0], served[0]), min(timesteps.levels[1], served[1])


def noise_level(quantile: float, timesteps: Timesteps, shift: float, within: tuple[float, float]) -> float:
    """The level at a quantile of the distribution.

    The distribution is cut to its own range and to the levels `within`. Clamping would pile them up.
    """
    distribution = _DISTRIBUTIONS[timesteps.distribution or "uniform"](shift)
    low, high = map(distribution.quantile_of, trained_levels(timesteps, within))
    return distribution.level_at(_inside(low + quantile * (high - low)))


class _Uniform:
    def __init__(self, shift: float) -> None:
        self._shift = shift

    def quantile_of(self, level: float) -> float:
        return _inside(_shifted(level, 1 / self._shift))

    def level_at(self, quantile: float) -> float:
        return _shifted(quantile, self._shift)


class _LogitNormal(_Uniform):
    def quantile_of(self, level: float) -> float:
        unshifted = super().quantile_of(level)
        return _NORMAL.cdf(math.log(unshifted / (1 - unshifted)))

    def level_at(self, quantile: float) -> float:
        return super().level_at(1 / (1 + math.exp(-_NORMAL.inv_cdf(quantile))))


class _StretchedLogitNormal(_LogitNormal):
    """A logit-normal that reaches low levels however far it is shifted."""

    def __init__(self, shift: float) -> None:
        super().__init__(shift)
        self._lowest, self._highest = map(super().level_at, _STRETCHED_QUANTILES)

    def quantile_of(self, level: float) -> float:
        """The tail that the stretch takes below 0 is mirrored at 0."""
        reach = level * (self._highest - self._lowest)
        stretched = super().quantile_of(self._lowest + reach)
        mirrored = super().quantile_of(max(self._lowest - reach, 0))
        return (1 - _UNIFORM_SHARE) * (stretched - mirrored) + _UNIFORM_SHARE * level

    def level_at(self, quantile: float) -> float:
        """A mixture has no formula for this, so the level is searched for."""
        index = bisect.bisect_left(
            range(_LEVELS_SEARCHED), quantile, key=lambda index: self.quantile_of(index / _LEVELS_SEARCHED)
        )
        return index / _LEVELS_SEARCHED


_DISTRIBUTIONS = {
    "uniform": _Uniform,
    "logitNormal": _LogitNormal,
    "stretchedLogitNormal": _StretchedLogitNormal,
}


def _shifted(level: float, shift: float) -> float:
    return shift * level / (1 + (shift - 1) * level)


def _inside(fraction: float) -> float:
    return min(max(fraction, _EDGE), 1 - _EDGE)
