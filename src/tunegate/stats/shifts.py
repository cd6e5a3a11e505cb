"""Lasting shifts and slow creep in a series of nightly figures.

The logarithms scatter around a level as Student's t, and no single point may cost more than a part of a new level.
Dynamic programming finds the cheapest levels. Where a slope explains a run of steps better, it is a creep.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from tunegate.stats import robust

# A level lasts at least this many points.
LASTING = 3
MIN_POINTS = 2 * LASTING
_DEGREES = 3
_PENALTY = 6.5  # for a shift, in a series of 60 points
_MOST_PER_POINT = 0.45  # of the penalty
_LEAST_SCALE = 0.003
_MAX_LEVELS = 400
_MIN_RAMP = 12
# A slope must be clearly better than one step, which is the likelier of the two.
_RAMP_HANDICAP = 3
_RAMP_ENDS = 9
_NEIGHBOURS = 30  # on each side, for a shift's size
_RISK = 0.05  # on each side
_NOISY_SCALE = 0.08  # several times the smallest shift that is looked for
_FAR = 6  # scales, which one point in a hundred is away by chance

_Array = NDArray[np.float64]


@dataclass(frozen=True)
class Shift:
    index: int  # of the first point after it
    ratio: float
    low: float
    high: float


@dataclass(frozen=True)
class Creep:
    start: int
    end: int  # of its last point
    ratio: float  # over all of it


def find_changes(values: Sequence[float], least: float) -> tuple[list[Shift], list[Creep]]:
    """Those of at least the fraction `least`, in values above 0."""
    if len(values) < MIN_POINTS:
        return [], []
    fit = _Fit(np.log(values))
    cuts, creeps = fit.without_creep(fit.cheapest_cuts())
    # Beside a creep, only the points next to a shift show its size.
    bends = [place for creep in creeps for place in (creep.start, creep.end)]
    cuts = fit.without_small(cuts, math.log1p(least))
    shifts = []
    for start, cut, end in zip([0, *cuts], cuts, [*cuts[1:], len(values)], strict=False):
        start = max([start, *(min(bend, cut - LASTING) for bend in bends if bend < cut)])
        end = min([end, *(max(bend, cut + LASTING) for bend in bends if bend >= cut)])
        shifts.append(shift_at(values, start, cut, end))
    return (
        [shift for shift in shifts if _is_at_least(shift.ratio, least)],
        [creep for creep in creeps if _is_at_least(creep.ratio, least)],
    )


def is_too_noisy(values: Sequence[float]) -> bool:
    return _scale_of(np.log(values)) > _NOISY_SCALE


def has_just_moved(values: Sequence[float], level: Sequence[float], least: float) -> bool:
    """The last value is far from the level that the series ends on, which the next nights may show to be a shift."""
    recent = [value for value in level[-2 * MIN_POINTS :] if value]
    ratio = values[-1] / float(np.median(recent))
    return _is_at_least(ratio, least) and abs(math.log(ratio)) > _FAR * _scale_of(np.log(values))


def _is_at_least(ratio: float, least: float) -> bool:
    return abs(math.log(ratio)) >= math.log1p(least)


def shift_at(values: Sequence[float], start: int, cut: int, end: int) -> Shift:
    """From the points between `start` and `end`, with a 90% interval."""
    before, after = values[max(start, cut - _NEIGHBOURS) : cut], values[cut : min(end, cut + _NEIGHBOURS)]
    posterior = robust.posterior(after, before)
    return Shift(cut, posterior.ratio, *posterior.bounds(_RISK, _RISK))


class _Fit:
    def __init__(self, logs: _Array) -> None:
        self._logs = logs
        self._scale = _scale_of(logs)
        self._penalty = _PENALTY + math.log(max(1, len(logs) / 60))

    def _cost(self, residuals: _Array) -> _Array:
        cost = (_DEGREES + 1) / 2 * np.log1p((residuals / self._scale) ** 2 / _DEGREES)
        capped: _Array = np.minimum(cost, _MOST_PER_POINT * self._penalty)
        return capped

    def cheapest_cuts(self) -> list[int]:
        """Each is the first point of a level."""
        step = self._scale / 3
        while len(levels := np.unique(np.round(self._logs / step)) * step) > _MAX_LEVELS:
            step *= 1.5
        costs = np.vstack([np.zeros(len(levels)), np.cumsum(self._cost(self._logs[:, None] - levels), axis=0)])
        # For each level: the cheapest way to have entered it, less its own costs until then, and where that was.
        entries, starts = np.zeros(len(levels)), np.zeros(len(levels), dtype=int)
        best, last_cut = np.full(len(costs), np.inf), [0] * len(costs)
        for end in range(LASTING, len(costs)):
            offers = best[end - LASTING] + self._penalty - costs[end - LASTING]
            cheaper = offers < entries
            entries[cheaper], starts[cheaper] = offers[cheaper], end - LASTING
            totals = entries + costs[end]
            level = totals.argmin()
            best[end], last_cut[end] = totals[level], int(starts[level])
        cuts = [last_cut[-1]]
        while cuts[-1]:
            cuts.append(last_cut[cuts[-1]])
        return cuts[-2::-1]

    def _steps(self, edges: Sequence[int]) -> list[float]:
        levels = [np.median(self._logs[start:end]) for start, end in pairwise(edges)]
        return [float(after - before) for before, after in pairwise(levels)]

    def without_small(self, cuts: list[int], least: float) -> list[int]:
        cuts = list(cuts)
        while cuts:
            sizes = np.abs(self._steps([0, *cuts, len(self._logs)]))
            if sizes.min() >= least:
                break
            del cuts[sizes.argmin()]
        return cuts

    def without_creep(self, cuts: list[int]) -> tuple[list[int], list[Creep]]:
        edges = [0, *cuts, len(self._logs)]
        rises = [step > 0 for step in self._steps(edges)]
        runs = [list(run) for _, run in groupby(range(len(cuts)), rises.__getitem__)]
        waiting = [edges[run[0] : run[-1] + 3] for run in runs] or [edges]
        kept, creeps = [], []
        while waiting:
            stretch = waiting.pop()
            if creep := self._creep_in(stretch):
                creeps.append(creep)
            elif len(stretch) > 2:
                largest = 1 + int(np.argmax(np.abs(self._steps(stretch))))
                kept.append(stretch[largest])
                waiting += [side for side in (stretch[: largest + 1], stretch[largest:]) if len(side) > 2]
        return sorted(kept), sorted(creeps, key=lambda creep: creep.start)

    def _creep_in(self, edges: Sequence[int]) -> Creep | None:
        """A level, a slope and a level, if that is cheaper than the steps between these edges."""
        logs = self._logs[edges[0] : edges[-1]]
        places = np.unique(np.linspace(0, len(logs) - 1, _RAMP_ENDS).round().astype(int))
        spans = [(start, end) for start in places for end in places if end - start >= _MIN_RAMP]
        if not spans:
            return None
        starts, ends = np.array(spans).T[:, :, None]
        shapes = np.clip((np.arange(len(logs)) - starts) / (ends - starts), 0, 1)
        rises, costs = self._fit(logs, shapes)
        steps = sum(self._level_cost(self._logs[start:end]) for start, end in pairwise(edges))
        best = costs.argmin()
        if costs[best] + self._penalty + _RAMP_HANDICAP >= steps + self._penalty * (len(edges) - 2):
            return None
        return Creep(edges[0] + int(starts[best, 0]), edges[0] + int(ends[best, 0]), math.exp(rises[best]))

    def _level_cost(self, logs: _Array) -> float:
        levels = np.median(logs) + self._scale * np.linspace(-1, 1, 9)
        return float(self._cost(logs[:, None] - levels).sum(axis=0).min())

    def _fit(self, logs: _Array, shapes: _Array) -> tuple[_Array, _Array]:
        """Each shape's height and cost, by reweighted least squares."""
        residuals = np.broadcast_to((logs - np.median(logs)) / 4, shapes.shape)
        for _ in range(6):
            weights = 1 / (_DEGREES + (residuals / self._scale) ** 2)
            weights /= weights.sum(axis=1, keepdims=True)
            across = shapes - (weights * shapes).sum(axis=1, keepdims=True)
            up = logs - (weights * logs).sum(axis=1, keepdims=True)
            rises = (weights * across * up).sum(axis=1) / (weights * across**2).sum(axis=1)
            residuals = up - rises[:, None] * across
        return rises, self._cost(residuals).sum(axis=1)


def _scale_of(logs: _Array) -> float:
    """From the steps between points, in which a shift counts once. Nights two apart count too, as neighbours agree."""
    steps = np.abs(np.concatenate([np.diff(logs), logs[2:] - logs[:-2]]))
    # The median step of Student's t with three degrees is 1.22 times its scale.
    return max(_LEAST_SCALE, float(np.median(steps)) / 1.22)
