"""Which of many times differ between two arms. The launch is the sample."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunegate.stats.robust import LEAST_NOISE
from tunegate.stats.verdicts import TAIL

# Of the names that are given. Between equal arms, it is also the chance that any is.
FALSE_DISCOVERIES = 0.02

Times = NDArray[np.float64]  # one for each launch


def _difference(control: Times, tuned: Times, paired: bool) -> tuple[float, float, float]:
    """Its mean, its standard error and its degrees of freedom. Without pairs these are Welch's."""
    mean = float(tuned.mean() - control.mean())
    groups = [tuned - control] if paired else [control, tuned]
    variances = [float(group.var(ddof=1)) / len(group) for group in groups]
    spread = sum(variance**2 / (len(group) - 1) for variance, group in zip(variances, groups, strict=True))
    freedom = sum(variances) ** 2 / spread if spread else sum(len(group) - 1 for group in groups)
    return mean, math.sqrt(sum(variances)), freedom


def interval(control: Times, tuned: Times, paired: bool) -> tuple[float, float] | None:
    """Of the tuned arm's mean less the control's. None with one launch in an arm."""
    from scipy.special import stdtrit

    if min(len(control), len(tuned)) < 2:
        return None
    mean, error, freedom = _difference(control, tuned, paired)
    margin = -float(stdtrit(freedom, TAIL)) * error
    return mean - margin, mean + margin


def shown_to_differ(items: Sequence[tuple[Times, Times, float]], paired: bool) -> list[bool]:
    """Each item has the control's times, the tuned arm's, and the least difference that matters."""
    from scipy.stats import false_discovery_control

    chances = {}
    for place, (control, tuned, least) in enumerate(items):
        # What is too small to matter in both arms is not tested, and so costs the others no power.
        if min(len(control), len(tuned)) > 1 and control.mean() + tuned.mean() >= least:
            chances[place] = _chance(control, tuned, least, paired)
    shown = [False] * len(items)
    for place, rate in zip(chances, false_discovery_control(list(chances.values())), strict=True):
        control, tuned, least = items[place]
        low, high = interval(control, tuned, paired) or (0, 0)
        shown[place] = bool(rate <= FALSE_DISCOVERIES and abs(low + high) / 2 >= least and not low <= 0 <= high)
    return shown


def _chance(control: Times, tuned: Times, least: float, paired: bool) -> float:
    """On logarithms, since a machine's noise is a factor. `least` is added, so that a time of 0 has one."""
    from scipy.special import stdtr

    mean, error, freedom = _difference(np.log(control + least), np.log(tuned + least), paired)
    # A few launches may agree by luck.
    error = max(error, LEAST_NOISE / math.sqrt(min(len(control), len(tuned))))
    return 2 * float(stdtr(freedom, -abs(mean) / error))
