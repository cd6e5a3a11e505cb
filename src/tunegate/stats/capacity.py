"""The rate at which the share of requests that miss their limits crosses a line, from a few noisy trials.

Near the crossing, the log odds of a miss rise in a straight line with the log of the rate. The slope and the noise are
unknown, and the posterior is summed over both on a grid. A trial far from the line shows only which side it is on.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, median, stdev

import numpy as np
from scipy.special import log_ndtr

from tunegate.model.metrics import CAPACITY_SHARE
from tunegate.model.records import Trial
from tunegate.stats.robust import Posterior

_MISSES = 1 - CAPACITY_SHARE
_STRAIGHT_FROM, _STRAIGHT_TO = 0.02, 0.4
# Misses grow about as the rate does where few requests meet, and as a wall at overload.
_SLOPES = np.geomspace(0.8, 200, 24)
# Requests that queue miss together, so the noise is at least that of independent ones.
_MOST_NOISE = 1.5
# At overload, each second adds the excess load to the wait. Less than this is within a settled queue's swings.
_GROWTH = 0.03
_SURE = NormalDist().inv_cdf(0.995)


def _log_odds(share: float) -> float:
    return math.log(share / (1 - share))


def crossing(trials: Sequence[Trial]) -> Posterior:
    """It takes trials on both sides of the line."""
    logs = [math.log(trial.rate) for trial in trials]
    grid = np.linspace(min(logs) - 0.5, max(logs) + 0.5, 500)
    least_noise = 1 / math.sqrt(min(trial.requests for trial in trials) * _MISSES * CAPACITY_SHARE)
    noises = np.geomspace(least_noise, max(_MOST_NOISE, 2 * least_noise), 10)[:, None, None]
    total = np.zeros((len(noises), len(_SLOPES), len(grid)))
    for trial, log_rate in zip(trials, logs, strict=True):
        expected = _log_odds(_MISSES) + _SLOPES[:, None] * (log_rate - grid)
        misses = 1 - trial.share_within_limits
        if trial.queue_grew and misses <= _MISSES:
            total += log_ndtr((expected - _log_odds(_MISSES)) / noises)
        elif misses >= _STRAIGHT_TO:
            total += log_ndtr((expected - _log_odds(_STRAIGHT_TO)) / noises)
        elif misses <= _STRAIGHT_FROM:
            total += log_ndtr((_log_odds(_STRAIGHT_FROM) - expected) / noises)
        else:
            total += -(((_log_odds(misses) - expected) / noises) ** 2) / 2 - np.log(noises)
    below = np.cumsum(np.exp(total - total.max()).sum(axis=(0, 1)))
    return Posterior(grid, below / below[-1])


def keeps_growing(waits: Sequence[tuple[float, float]]) -> bool:
    """From each request's arrival and wait, in seconds. The first quarter is left out, in which a queue fills."""
    ordered, quarter = sorted(waits), len(waits) // 4
    if quarter < 2:
        return False
    (early_times, early), (late_times, late) = (
        zip(*stretch, strict=True) for stretch in (ordered[quarter : 2 * quarter], ordered[-quarter:])
    )
    rise = median(late) - median(early)
    # Of a difference of two medians, where lengths vary and nothing queues.
    chance = math.sqrt(math.pi / 2 * (stdev(early) ** 2 + stdev(late) ** 2) / quarter)
    return bool(rise > max(_GROWTH * (median(late_times) - median(early_times)), _SURE * chance))
