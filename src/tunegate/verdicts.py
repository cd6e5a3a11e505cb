"""The rules that turn a ratio and its interval into a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass

from tunegate.errors import InputError
from tunegate.records import Verdict
from tunegate.statistics import Estimate, estimate

# One-sided risks at each look. Over the seven looks from 2 to 8 launches they add up to under 5% of
# wrong passes and under 1% of false alarms: benchmarks/error_rates.py measures both.
PASS_RISK = 0.009
ALARM_RISK = 0.0015


@dataclass(frozen=True)
class Comparison:
    """`ratio` is tuned over control. With one launch in an arm the interval is 0 to infinity."""

    verdict: Verdict
    ratio: float
    low: float
    high: float


def _interval(found: Estimate, higher_is_better: bool, claims: int) -> tuple[float, float]:
    # Any one alarm turns the case red, so its claims share the risk. A wrong pass is not made likelier
    # by the other claims.
    alarm = ALARM_RISK / claims
    return found.bounds(PASS_RISK, alarm) if higher_is_better else found.bounds(alarm, PASS_RISK)


def no_regression(
    found: Estimate, *, tolerance: float, higher_is_better: bool, cost: float = 0, claims: int = 1
) -> Comparison:
    """Pass if a loss of `tolerance` beyond `cost` is ruled out; else fail if `cost` itself is."""
    low, high = _interval(found, higher_is_better, claims)
    if higher_is_better:
        passed, failed = low > (1 - cost) * (1 - tolerance), high < 1 - cost
    else:
        passed, failed = high < (1 + cost) * (1 + tolerance), low > 1 + cost
    return Comparison(_verdict(passed, failed), found.ratio, low, high)


def gains(found: Estimate, *, at_least: float, higher_is_better: bool, claims: int = 1) -> Comparison:
    """Pass if the whole interval is on the good side of the gain; fail if it is all on the other."""
    low, high = _interval(found, higher_is_better, claims)
    if higher_is_better:
        passed, failed = low > 1 + at_least, high < 1 + at_least
    else:
        passed, failed = high < 1 - at_least, low > 1 - at_least
    return Comparison(_verdict(passed, failed), found.ratio, low, high)


def _verdict(passed: bool, failed: bool) -> Verdict:
    return Verdict.PASS if passed else Verdict.FAIL if failed else Verdict.INCONCLUSIVE


def supported_tolerance(noise: float, launches: int) -> float:
    """The tolerance that an unchanged engine passes 19 times in 20 with this many launches of each arm."""
    unchanged = Estimate(1, noise * (2 / launches) ** 0.5, 2 * launches - 2)
    low, unlucky = unchanged.bounds(PASS_RISK, 0.05)
    return 1 - low / unlucky


def compare(
    control: Sequence[float],
    tuned: Sequence[float],
    *,
    tolerance: float = 0.05,
    higher_is_better: bool = True,
) -> Comparison:
    """Judge "no regression" from one number for each launch.

    Call it again as launches are added, and stop at the first pass or fail: the error rates hold
    up to 8 launches for each arm.
    """
    if not 0 < tolerance < (1 if higher_is_better else float("inf")):
        raise InputError(f"tolerance is a fraction such as 0.05, not {tolerance!r}.")
    return no_regression(estimate([tuned], [control]), tolerance=tolerance, higher_is_better=higher_is_better)
