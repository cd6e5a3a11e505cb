"""The rules that turn a ratio and its interval into a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, stdev
from typing import Protocol

from tunegate.errors import InputError
from tunegate.model.cases import MAX_LAUNCHES
from tunegate.model.findings import Verdict
from tunegate.stats import robust, student

# Of every interval that is shown. A verdict takes smaller risks.
LEVEL = 0.9
TAIL = (1 - LEVEL) / 2
# A run stops when its blocks happen to agree, so the plain tails would hold the truth too seldom. With two blocks
# the prior is most of the width, and they would hold it too often. benchmarks/coverage.py measures what these give.
_TAILS_OF_FEW, _TAIL_OF_MANY, _TAIL_AGAINST_STORED = {2: 0.075, 3: 0.04}, 0.0275, 0.04

Pair = tuple[float, float]  # an arm's figure, and that of the arm it is compared with, from one block


class Interval(Protocol):
    @property
    def ratio(self) -> float: ...

    def bounds(self, risk_below: float, risk_above: float) -> tuple[float, float]: ...


@dataclass(frozen=True)
class Comparison:
    """`ratio` is tuned over control. With one launch in an arm the interval is 0 to infinity."""

    verdict: Verdict
    ratio: float
    low: float  # this and `high` are at the verdict's own risks
    high: float
    shown: tuple[float, float] = (0.0, math.inf)  # the interval at `LEVEL`


@dataclass(frozen=True)
class Risk:
    """One-sided risks at one look. benchmarks/error_rates.py measures what all the looks add up to."""

    wrong_pass: float
    false_alarm: float

    def shared_by(self, claims: float) -> "Risk":
        """Any one alarm turns a case red. A wrong pass is not made likelier by the other claims."""
        return Risk(self.wrong_pass, self.false_alarm / claims)

    def after(self, pairs: int) -> "Risk":
        """A few pairs can all be unlucky, so most of the alarm risk is kept for the later looks."""
        return Risk(self.wrong_pass, self.false_alarm * pairs / MAX_LAUNCHES)


PAIRED = Risk(wrong_pass=0.008, false_alarm=0.005)
UNPAIRED = Risk(wrong_pass=0.009, false_alarm=0.0015)
# An unlucky baseline stays unlucky at every look, so its claims seldom pass early and spend all of their alarm risk.
_STORED_ALARM_SHARE = 6
# How many times a later run's interval must fit into its tolerance. Once would pass only half of the healthy runs.
# A baseline is measured until it has the ample room, and is refused without the least.
_AMPLE_ROOM, _LEAST_ROOM = 1.8, 1.3
# Scatters that differ by more than this factor are not taken for the same noise.
_UNLIKE_SCATTER = 2.5


@dataclass(frozen=True)
class Lines:
    """A ratio passes once it is shown to be better than `passes`. Otherwise it fails once shown worse than `fails`."""

    passes: float
    fails: float
    higher_is_better: bool

    def allow(self, ratio: float) -> bool:
        return ratio > self.passes if self.higher_is_better else ratio < self.passes


def no_regression(tolerance: float, higher_is_better: bool, cost: float = 0) -> Lines:
    if higher_is_better:
        return Lines((1 - cost) * (1 - tolerance), 1 - cost, True)
    return Lines((1 + cost) * (1 + tolerance), 1 + cost, False)


def gain(at_least: float, higher_is_better: bool) -> Lines:
    line = 1 + at_least if higher_is_better else 1 - at_least
    return Lines(line, line, higher_is_better)


def decide(interval: Interval, lines: Lines, risk: Risk, tail: float = TAIL) -> Comparison:
    """`tail` is left out on each side of the interval that is shown."""
    if lines.higher_is_better:
        low, high = interval.bounds(risk.wrong_pass, risk.false_alarm)
        passed, failed = low > lines.passes, high < lines.fails
    else:
        low, high = interval.bounds(risk.false_alarm, risk.wrong_pass)
        passed, failed = high < lines.passes, low > lines.fails
    verdict = Verdict.INCONCLUSIVE
    if passed:
        verdict = Verdict.PASS
    elif failed:
        verdict = Verdict.FAIL
    return Comparison(verdict, interval.ratio, low, high, interval.bounds(tail, tail))


def ratios(pairs: Sequence[Pair]) -> list[float]:
    return [value / other for value, other in pairs]


def judge_pairs(pairs: Sequence[Pair], lines: Lines, risk: Risk = PAIRED) -> Comparison:
    """One look at the pairs so far."""
    student.check_figures([value for pair in pairs for value in pair])
    block_ratios = ratios(pairs)
    if len(pairs) < 2:
        return Comparison(Verdict.INCONCLUSIVE, block_ratios[0], 0.0, math.inf)
    if is_tie(pairs):
        bounds = math.exp(-robust.LEAST_NOISE), math.exp(robust.LEAST_NOISE)
        return Comparison(Verdict.PASS if lines.allow(1) else Verdict.FAIL, 1.0, *bounds, bounds)
    interval = robust.posterior(block_ratios, least_noise=_rounding_noise(pairs))
    return decide(interval, lines, risk.after(len(pairs)), _TAILS_OF_FEW.get(len(pairs), _TAIL_OF_MANY))


def estimate_from(pairs: Sequence[Pair]) -> Comparison:
    """For its ratio and the interval that is shown, where nothing is claimed."""
    return judge_pairs(pairs, gain(0, higher_is_better=True))


@dataclass(frozen=True)
class _Quotient:
    """Of two centres that each have noise of their own."""

    over: Interval
    under: Interval

    @property
    def ratio(self) -> float:
        return self.over.ratio / self.under.ratio

    def bounds(self, risk_below: float, risk_above: float) -> tuple[float, float]:
        over_low, over_high = self.over.bounds(risk_below, risk_above)
        under_low, under_high = self.under.bounds(risk_above, risk_below)
        down = math.hypot(math.log(over_low / self.over.ratio), math.log(under_high / self.under.ratio))
        up = math.hypot(math.log(over_high / self.over.ratio), math.log(under_low / self.under.ratio))
        return self.ratio * math.exp(-down), self.ratio * math.exp(up)


def judge_against_stored(
    today: Sequence[float], stored: Sequence[float], lines: Lines, risk: Risk, *, same_noise: bool = True
) -> Comparison:
    """One look at figures that share no block. A single stored figure is taken as exact."""
    interval: Interval
    if len(today) < 2:
        return Comparison(Verdict.INCONCLUSIVE, today[0] / robust.typical(stored), 0.0, math.inf)
    if len(stored) == 1:
        interval = robust.posterior([value / stored[0] for value in today])
    elif same_noise and _scatter_alike(today, stored):
        interval = robust.posterior(today, stored)
    else:
        interval = _Quotient(robust.posterior(today), robust.posterior(stored))
    return decide(interval, lines, risk.shared_by(_STORED_ALARM_SHARE).after(len(today)), _TAIL_AGAINST_STORED)


def _scatter_alike(today: Sequence[float], stored: Sequence[float]) -> bool:
    """Otherwise the quieter group would make the other's noise look like a few wild launches."""
    now, then = (max(stdev(student.logarithms(group)), robust.LEAST_NOISE) for group in (today, stored))
    # Two or three launches often agree by luck, which shows no quieter machine.
    is_quieter = len(today) > 3 and then > _UNLIKE_SCATTER * now
    return not is_quieter and now <= _UNLIKE_SCATTER * then


def can_settle(stored: Sequence[float], lines: Lines, looks: int) -> bool:
    """Whether an unchanged engine, launched up to `looks` times, would pass against these stored figures."""
    allowed = abs(math.log(lines.passes))
    if len(stored) < 2 or _LEAST_ROOM * _later_margin(stored, looks) >= allowed:
        return False
    if len(stored) >= MAX_LAUNCHES:
        return True
    # As with a verdict, the first look that is enough stands.
    return any(_AMPLE_ROOM * _later_margin(stored[:count], looks) < allowed for count in range(2, len(stored) + 1))


def least_tolerance(stored: Sequence[float], looks: int, higher_is_better: bool) -> float:
    """The tolerance for which these stored figures would have ample room."""
    factor = math.exp(_AMPLE_ROOM * _later_margin(stored, looks))
    return 1 - 1 / factor if higher_is_better else factor - 1


def _later_margin(stored: Sequence[float], looks: int) -> float:
    """Half the width of a later run's last interval, as a logarithm, if its noise is like the stored figures'."""
    low, high = robust.posterior(stored).bounds(PAIRED.wrong_pass, PAIRED.wrong_pass)
    return math.log(high / low) / 2 * math.sqrt(1 + len(stored) / looks)


def is_tie(pairs: Sequence[Pair]) -> bool:
    """The arms agree exactly, as a count such as running requests can. More launches would show nothing new."""
    steady = len(pairs) > 2 or len(set(pairs)) == 1
    return steady and all(value == other for value, other in pairs)


def _rounding_noise(pairs: Sequence[Pair]) -> float:
    """Whole numbers hide noise of up to half a unit, so equal ratios among them do not show a quiet machine."""
    values = [value for pair in pairs for value in pair]
    if not all(float(value).is_integer() for value in values):
        return 0
    return math.sqrt(2 * fmean(value**-2.0 for value in values) / 12)


def supported_tolerance(pair_noise: float, pairs: int, higher_is_better: bool = True) -> float:
    """The tolerance that an unchanged engine passes about 19 times in 20 within this many pairs."""
    normal = NormalDist()
    scores = [normal.inv_cdf((number + 0.5) / pairs) for number in range(pairs)]
    # Two or three pairs often scatter more than the machine's noise would suggest.
    scatter = pair_noise * (1 + 1 / (pairs - 1)) / math.sqrt(sum(score**2 for score in scores) / (pairs - 1))
    low, _ = robust.posterior([math.exp(score * scatter) for score in scores]).bounds(PAIRED.wrong_pass, 0.5)
    worst = low * math.exp(normal.inv_cdf(0.05) * pair_noise / math.sqrt(pairs))
    return 1 - worst if higher_is_better else 1 / worst - 1


def compare(
    control: Sequence[float],
    tuned: Sequence[float],
    *,
    tolerance: float = 0.05,
    higher_is_better: bool = True,
    paired: bool = False,
) -> Comparison:
    """Judge "no regression" from one number for each launch.

    With `paired`, the two launches at each index share a block, and the rule is the suite's, for up to 16 pairs.
    Without it, the arms are independent and the error rates hold up to 8 launches of each.
    Either way, call it again as launches are added, and stop at the first pass or fail.
    """
    if not 0 < tolerance < (1 if higher_is_better else math.inf):
        raise InputError(f"tolerance is a fraction such as 0.05, not {tolerance!r}.")
    lines = no_regression(tolerance, higher_is_better)
    if not paired:
        return decide(student.estimate(tuned, control), lines, UNPAIRED)
    if len(control) != len(tuned):
        raise InputError(f"Pairs need as many launches in each arm: control has {len(control)}, tuned {len(tuned)}.")
    if len(control) > MAX_LAUNCHES:
        raise InputError(f"The paired rule takes up to {MAX_LAUNCHES} pairs of launches, not {len(control)}.")
    return judge_pairs(list(zip(tuned, control, strict=True)), lines)
