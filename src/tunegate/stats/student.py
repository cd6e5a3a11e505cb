"""t intervals on log ratios, for launches that share no block, such as other tools' results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import SupportsFloat

from tunegate.errors import InputError


@dataclass(frozen=True)
class Estimate:
    """A ratio, with the standard error of its logarithm."""

    ratio: float
    error: float
    degrees_of_freedom: int

    def bounds(self, risk_below: float, risk_above: float) -> tuple[float, float]:
        """The interval that the true ratio falls below, or above, with these probabilities."""
        if self.degrees_of_freedom < 1:
            return 0.0, math.inf
        from scipy.special import stdtrit

        down, up = (
            # Capped where exp() would overflow.
            min(-float(stdtrit(self.degrees_of_freedom, risk)) * self.error, 500)
            for risk in (risk_below, risk_above)
        )
        return self.ratio * math.exp(-down), self.ratio * math.exp(up)


def check_figures(values: Sequence[float]) -> None:
    if len(values) == 0:
        raise InputError("Each arm needs at least one launch.")
    for value in values:
        if not (isinstance(value, SupportsFloat) and 0 < float(value) < math.inf):
            raise InputError(f"Each launch needs a positive, finite number, not {value!r}.")


def logarithms(values: Sequence[float]) -> list[float]:
    check_figures(values)
    return [math.log(value) for value in values]


def typical(values: Sequence[float]) -> float:
    """The geometric mean, so that a table's ratio is the ratio of its values."""
    return math.exp(fmean(logarithms(values)))


def spread(groups: Sequence[Sequence[float]]) -> tuple[float, int]:
    """The standard deviation of the logs within groups, pooled, and its degrees of freedom."""
    squares = 0.0
    for logs in map(logarithms, groups):
        mean = fmean(logs)
        squares += sum((value - mean) ** 2 for value in logs)
    freedom = sum(len(group) - 1 for group in groups)
    return math.sqrt(squares / freedom) if freedom else math.inf, freedom


def estimate(over: Sequence[float], under: Sequence[float]) -> Estimate:
    ratio = typical(over) / typical(under)
    if min(len(over), len(under)) < 2:
        # A single launch says nothing of its own arm's noise.
        return Estimate(ratio, math.inf, 0)
    deviation, freedom = spread([over, under])
    return Estimate(ratio, deviation * math.sqrt(1 / len(over) + 1 / len(under)), freedom)
