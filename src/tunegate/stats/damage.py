"""Whether scored replies are worse than a reference's own noise explains. docs/replies.md has the measurements.

Each argument has a list for each reply, with a figure for each token, in nats.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

Replies = Sequence[Sequence[float]]

# A token counts for no more than this, so that a few wild ones cannot decide.
_LARGEST_GAP = 2.0
_USUAL_GAP = 0.25
# A mixture of experts is reported at 0.18 when healthy. More than this is damage, and excuses nothing.
_MOST_NOISE = 0.25
_NOISE_FACTOR = 2
_GAP_ERRORS, _DOUBTFUL_GAP_ERRORS, _DISTANCE_ERRORS = 3.5, 2.5, 2
_LARGEST_DISTANCE_IN_LIMITS = 10


@dataclass(frozen=True)
class Noise:
    """The gaps of a healthy arm: under load it breaks near ties otherwise than it does alone."""

    mean: float = _MOST_NOISE
    variance: float = 0  # of that mean
    size: float = _LARGEST_GAP  # of a typical gap, among those above 0
    tokens: int = 0

    @classmethod
    def of(cls, replies: Replies) -> "Noise":
        gaps = _tamed(replies, _LARGEST_GAP)
        if not gaps or fmean(gaps) > _MOST_NOISE:
            return cls(tokens=len(gaps))
        squares = sum(gap**2 for gap in gaps)
        return cls(fmean(gaps), squares / len(gaps) ** 2, max(_USUAL_GAP, squares / (sum(gaps) or 1)), len(gaps))

    @property
    def is_known(self) -> bool:
        return self.mean < _MOST_NOISE


@dataclass(frozen=True)
class Excess:
    mean: float
    limit: float
    tokens: int
    is_shown: bool  # to be over the limit
    is_likely: bool = False  # enough to withhold a pass, once no more replies can be had


def gap_excess(replies: Replies, noise: Noise, floor: float) -> Excess:
    gaps, limit = _tamed(replies, _LARGEST_GAP), floor + _NOISE_FACTOR * noise.mean
    if not gaps:
        return Excess(0, limit, 0, is_shown=False)
    # Few tokens have a gap, so the error is that of an arm which is just at the limit, and not the sample's own.
    error = math.sqrt(limit * noise.size / len(gaps) + _NOISE_FACTOR**2 * noise.variance)
    errors = (fmean(gaps) - limit) / error
    return Excess(fmean(gaps), limit, len(gaps), errors > _GAP_ERRORS, errors > _DOUBTFUL_GAP_ERRORS)


def distance_excess(replies: Replies, noise: Noise, floor: float, loss: float = 0) -> Excess:
    limit = loss + max(floor, _NOISE_FACTOR * noise.mean if noise.tokens else 0)
    largest = _LARGEST_DISTANCE_IN_LIMITS * limit
    distances = _tamed(replies, largest)
    if len(distances) < 2:
        return Excess(0, limit, len(distances), is_shown=False)
    error = stdev(distances) / math.sqrt(len(distances))
    # The tokens of one reply are alike, so the request is the sample where there are enough.
    means = [fmean(min(distance, largest) for distance in reply) for reply in replies if reply]
    if len(means) > 2:
        error = max(error, stdev(means) / math.sqrt(len(means)))
    mean = fmean(distances)
    return Excess(mean, limit, len(distances), mean > limit + _DISTANCE_ERRORS * error, mean > limit)


def _tamed(replies: Replies, largest: float) -> list[float]:
    """The worst token counts as the second worst, since one may have been put back into the wrong id."""
    values = sorted(min(value, largest) for reply in replies for value in reply)
    if values:
        values[-1] = values[-2] if len(values) > 1 else 0
    return values


def chance_of_so_many(ours: int, of_ours: int, theirs: int, of_theirs: int) -> float:
    """Fisher's exact test: that so many of the flawed replies fell on one arm, if the arms are alike."""
    flawed = ours + theirs
    ways = sum(math.comb(of_ours, count) * math.comb(of_theirs, flawed - count) for count in range(ours, flawed + 1))
    return ways / math.comb(of_ours + of_theirs, flawed)
