"""Whether some figures change between two conditions, from as few trials as their noise allows."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from tunegate.stats import student

Name = TypeVar("Name")

# One-sided, at each look. A figure is cleared for good once noise explains it at that look's risk.
_RISKS = (0.07, 0.02, 0.01, 0.004, 0.001, 0.0002, 0.00005)
_CERTAIN = 0.00003
# A few trials say little about the noise. So a change by this factor is not cleared at the first looks.
_LARGE, _EARLY_LOOKS = 1.25, 3


@dataclass(frozen=True)
class Harmless:
    """The ratios between the two conditions that do not matter."""

    low: float
    high: float

    @classmethod
    def within(cls, factor: float) -> "Harmless":
        return cls(1 / factor, factor)

    def __contains__(self, ratio: float) -> bool:
        return self.low <= ratio <= self.high


def find_change(
    usual: Iterator[Mapping[Name, float]],
    other: Iterator[Mapping[Name, float]],
    harmless: Callable[[], Mapping[Name, Harmless]],
) -> tuple[Name, float] | None:
    """A figure that changes, and its ratio, `other` over `usual`. Each item of those two is one trial.

    The noise is first taken from `usual` alone, so that should be the cheaper or the noisier of the two.
    `harmless` names the figures to look at. It is asked anew after each trial.
    """
    before, after = [next(usual)], [next(other)]

    def estimate(name: Name) -> student.Estimate:
        groups = [[trial[name] for trial in trials] for trials in (after, before)]
        deviation, freedom = student.spread(groups)
        error = deviation * math.sqrt(1 / len(after) + 1 / len(before))
        return student.Estimate(student.typical(groups[0]) / student.typical(groups[1]), error, freedom)

    def has_changed(name: Name, risk: float | None = None) -> bool:
        found = estimate(name)
        if found.ratio in harmless()[name]:
            return False
        if risk is None:
            return True
        low, high = found.bounds(risk, risk)
        return not low <= 1 <= high

    def is_large(name: Name) -> bool:
        return has_changed(name) and not 1 / _LARGE < estimate(name).ratio < _LARGE

    suspects = [name for name in harmless() if has_changed(name)]
    for look, risk in enumerate(_RISKS):
        if not suspects:
            return None
        if look:
            after.append(next(other))
        else:
            before.append(next(usual))
        before.append(next(usual))
        is_early = look < _EARLY_LOOKS
        suspects = [name for name in suspects if has_changed(name, risk) or (is_early and is_large(name))]
        if certain := [name for name in suspects if has_changed(name, _CERTAIN)]:
            return certain[0], estimate(certain[0]).ratio
    return (suspects[0], estimate(suspects[0]).ratio) if suspects else None
