"""Compares two arms' answers to the same questions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from tunegate.model.findings import Verdict

# One-sided. Accuracy is looked at once, so these are the whole risks.
_PASS_Z = NormalDist().inv_cdf(0.95)
_ALARM_Z = NormalDist().inv_cdf(0.99)
_POWER_Z = NormalDist().inv_cdf(0.8)


@dataclass(frozen=True)
class Parity:
    verdict: Verdict
    difference: float  # the tuned arm's accuracy less the control's
    low: float  # of the 90% interval
    high: float
    lost: int
    gained: int
    detectable: float  # the smallest drop that would have raised the alarm four times in five


def _score(lost: int, gained: int, n: int, difference: float) -> float:
    """Tango's score statistic for paired proportions, which holds with few flips or none."""
    linear = -lost - gained + (2 * n - gained + lost) * difference
    root = math.sqrt(max(0, linear**2 + 8 * n * lost * difference * (1 - difference)))
    variance = n * ((root - linear) / (2 * n) + difference * (1 - difference))
    return (gained - lost - n * difference) / math.sqrt(max(variance, 1e-300))


def _bound(lost: int, gained: int, n: int, z: float) -> float:
    """The difference at which the score, which falls as the difference grows, is `z`."""
    from scipy.optimize import brentq

    def excess(difference: float) -> float:
        return _score(lost, gained, n, difference) - z

    if excess(-1) <= 0:
        return -1.0
    if excess(1) >= 0:
        return 1.0
    return float(brentq(excess, -1, 1, maxiter=1000))


def parity(control: Sequence[bool], tuned: Sequence[bool], margin: float) -> Parity:
    """Pass if a drop of `margin` is ruled out; else fail if no drop is."""
    pairs = list(zip(control, tuned, strict=True))
    n, lost, gained = len(pairs), pairs.count((True, False)), pairs.count((False, True))
    low, high = _bound(lost, gained, n, _PASS_Z), _bound(lost, gained, n, -_PASS_Z)
    verdict = Verdict.INCONCLUSIVE
    if low > -margin:
        verdict = Verdict.PASS
    elif _bound(lost, gained, n, -_ALARM_Z) < 0:
        verdict = Verdict.FAIL
    # A drop of k questions, on top of the flips that cancel, must stand out from both.
    needed, by_chance = (_ALARM_Z + _POWER_Z) ** 2, 2 * min(lost, gained)
    questions = (needed + math.sqrt(needed**2 + 4 * needed * by_chance)) / 2
    return Parity(verdict, (gained - lost) / n, low, high, lost, gained, min(1, questions / n))


def beats_chance(right: int, n: int, chance: float) -> bool:
    return right > n * chance + NormalDist().inv_cdf(0.999) * math.sqrt(n * chance * (1 - chance))


def total_variation(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    """From 0 to 1. Tokens beyond those listed count as one."""
    listed = sum(abs(first.get(token, 0) - second.get(token, 0)) for token in sorted({*first, *second}))
    return min(1, (listed + abs(sum(first.values()) - sum(second.values()))) / 2)
