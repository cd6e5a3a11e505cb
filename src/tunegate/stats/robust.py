"""Intervals on ratios under heavy-tailed noise, in which one wild launch counts for little.

The logarithms in each group scatter around the group's own centre as Student's t with three degrees of freedom.
All groups share one scale. The posterior is summed on a grid, so the same numbers always give the same interval.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median

import numpy as np
from numpy.typing import NDArray

from tunegate.stats.student import logarithms

# The heaviest tails that still have a variance.
_DEGREES = 3
# The prior favours no order of magnitude between these. Without the floor, two pairs that agree by luck
# would prove a perfectly quiet machine.
LEAST_NOISE, _MOST_NOISE = 0.005, 1.0
_SCALES = 20
# A group's centre is looked for at these distances from its median, in units of the scale.
_STEP = 0.2
_OFFSETS = np.arange(-40, 41) * _STEP
# The distribution is tabulated at these distances from its middle: finely near it, and out to a factor of 10**12.
_DISTANCES = 0.002 * np.sinh(np.linspace(-10.25, 10.25, 601))

_Array = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Posterior:
    """The probability that the true log ratio lies below each of `logs`."""

    logs: _Array
    below: _Array

    @property
    def ratio(self) -> float:
        return self._quantile(0.5)

    def bounds(self, risk_below: float, risk_above: float) -> tuple[float, float]:
        """The interval that the true ratio falls below, or above, with these probabilities."""
        return self._quantile(risk_below), self._quantile(1 - risk_above)

    def _quantile(self, probability: float) -> float:
        return math.exp(np.interp(probability, self.below, self.logs))


def typical(values: Sequence[float]) -> float:
    """The median, as a ratio sees it."""
    return math.exp(median(logarithms(values)))


def posterior(over: Sequence[float], under: Sequence[float] = (), least_noise: float = LEAST_NOISE) -> Posterior:
    """The centre of `over`, divided by that of `under` if it has values."""
    groups = [tuple(logarithms(over))]
    if under:
        groups.append(tuple(-value for value in logarithms(under)))
    return _sum_of_centres(tuple(groups), max(least_noise, LEAST_NOISE))


# Claims replay their looks after every block.
@lru_cache(maxsize=1024)
def _sum_of_centres(groups: tuple[tuple[float, ...], ...], least_noise: float) -> Posterior:
    scales = np.geomspace(least_noise, _MOST_NOISE, _SCALES)
    likelihoods = [_likelihood(group, scales) for group in groups]
    below = np.zeros_like(_DISTANCES)
    for number, scale in enumerate(scales):
        masses = likelihoods[0][number]
        for likelihood in likelihoods[1:]:
            masses = np.convolve(masses, likelihood[number])
        edges = (np.arange(len(masses) + 1) - len(masses) / 2) * _STEP * scale
        below += np.interp(_DISTANCES, edges, np.concatenate([[0], np.cumsum(masses)]))
    return Posterior(sum(map(median, groups)) + _DISTANCES, below / below[-1])


def _likelihood(group: Sequence[float], scales: _Array) -> _Array:
    """By scale and offset of the centre, up to a constant."""
    deviations = (np.array(group) - median(group)) / scales[:, None]
    residuals = deviations[:, None, :] - _OFFSETS[None, :, None]
    logs = -(_DEGREES + 1) / 2 * np.log1p(residuals**2 / _DEGREES).sum(axis=2)
    # Each value's density is divided by the scale, and the grid's cells are as wide as the scale.
    logs -= (len(group) - 1) * np.log(scales)[:, None]
    masses: _Array = np.exp(logs - logs.max())
    return masses
