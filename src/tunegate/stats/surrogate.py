"""Bayesian optimisation over a list of candidates, on scikit-learn's Gaussian processes.

One process models the merit, one the strain on the latency limits, and one whether a point works at all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel, Matern

Point = Sequence[float]  # each coordinate is from 0 to 1
_Array = NDArray[np.float64]

# Of one launch's logarithm. The likeliest is taken.
_NOISES = (0.02, 0.05, 0.12)
_STANDARD_ERRORS = 3.2


@dataclass(frozen=True)
class Observation:
    point: Point
    merit: float | None = None  # None if the point does not work
    strain: float = -1  # below 0 where the limits are met


class _EachAlone(Kernel):  # type: ignore[misc]
    """Each coordinate has a smooth effect of its own, which every try tells something about."""

    def __init__(self) -> None:
        self._along_one = Matern(0.8, "fixed", nu=2.5)

    def __call__(self, these: _Array, those: _Array | None = None) -> _Array:
        those = these if those is None else those
        covariance = np.zeros((len(these), len(those)))
        for column in range(these.shape[1]):
            covariance += self._along_one(these[:, [column]], those[:, [column]])
        return covariance

    def diag(self, points: _Array) -> _Array:
        return np.full(len(points), float(points.shape[1]))

    def is_stationary(self) -> bool:
        return True


# The second term lets knobs interact. Nothing in it is fitted: on a few tries, fitted kernels did no better.
_KERNEL = _EachAlone() + 0.2 * Matern(1, nu=2.5)


class _Process:
    def __init__(self, points: _Array, values: _Array, least_spread: float) -> None:
        self._centre, self._spread = values.mean(), max(values.std(), least_spread)
        self._points, self._values = points, (values - self._centre) / self._spread
        models = [GaussianProcessRegressor(_KERNEL, alpha=(n / self._spread) ** 2, optimizer=None) for n in _NOISES]
        fitted = [model.fit(self._points, self._values) for model in models]
        self._model = max(fitted, key=lambda model: model.log_marginal_likelihood_value_)

    def predict(self, points: _Array) -> tuple[_Array, _Array]:
        mean, deviation = self._model.predict(points, return_std=True)
        return self._centre + self._spread * mean, self._spread * np.maximum(deviation, 1e-9)

    def believe(self, points: _Array) -> None:
        """Takes its own prediction for a result, so that the next choice of a batch goes elsewhere."""
        self._values = np.concatenate([self._values, self._model.predict(points)])
        self._points = np.concatenate([self._points, points])
        self._model.fit(self._points, self._values)

    def sure_difference(self, these: _Array, those: _Array) -> float:
        """Between the means of two sets of points. 0 if noise may explain it."""
        mean, covariance = self._model.predict(np.concatenate([these, those]), return_cov=True)
        weights = np.repeat([1 / len(these), -1 / len(those)], [len(these), len(those)])
        difference, error = weights @ mean, math.sqrt(max(0, weights @ covariance @ weights))
        return float(self._spread * difference) if abs(difference) > _STANDARD_ERRORS * error else 0


class Surrogate:
    def __init__(self, observations: Sequence[Observation]) -> None:
        self._seen = np.array([each.point for each in observations])
        working = [each for each in observations if each.merit is not None]
        points = np.array([each.point for each in working])
        self._merit = self._strain = self._failure = None
        if working:
            self._merit = _Process(points, np.array([each.merit for each in working]), 0.1)
        if len({each.strain for each in working}) > 1 or any(each.strain > 0 for each in working):
            self._strain = _Process(points, np.array([each.strain for each in working]), 0.3)
        if len(working) < len(observations):
            self._failure = _Process(
                self._seen, np.array([1.0 if each.merit is None else -1 for each in observations]), 1
            )
        self._best = max((each.merit for each in working if each.merit is not None and each.strain < 0), default=None)

    def choose(self, candidates: Sequence[Sequence[Point]], count: int) -> list[int]:
        """The places of those to try next, side by side. One try measures all the points of its candidate."""
        points, chosen = np.array(candidates), list[int]()
        for _ in range(min(count, len(candidates))):
            promise = self._promise(points.reshape(-1, points.shape[2])).reshape(points.shape[:2]).max(axis=1)
            promise[chosen] = -1
            chosen.append(int(promise.argmax()))
            self._expect(points[chosen[-1]])
        return chosen

    def _promise(self, points: _Array) -> _Array:
        """The expected improvement, times the chances of working and of meeting the limits."""
        promise: _Array
        if self._merit and self._best is not None:
            mean, deviation = self._merit.predict(points)
            lead = (mean - self._best) / deviation
            promise = deviation * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi))
        else:
            # With nothing to improve on, places far from all that were seen come first.
            distances = [np.linalg.norm(points - seen, axis=1) for seen in self._seen]
            promise = np.min(distances, axis=0) if distances else np.ones(len(points))
        for process in filter(None, (self._strain, self._failure)):
            mean, deviation = process.predict(points)
            promise = promise * ndtr(-mean / deviation)
        return promise

    def _expect(self, points: _Array) -> None:
        self._seen = np.array([*self._seen, *points])
        if self._merit and self._best is not None:
            is_within = self._strain.predict(points)[0] < 0 if self._strain else np.full(len(points), True)
            self._best = max([self._best, *self._merit.predict(points)[0][is_within]])
        for process in filter(None, (self._merit, self._strain)):
            process.believe(points)

    def effects(self, levels: Sequence[Sequence[Point]]) -> tuple[float, float]:
        """Of one knob, on the merit and on the strain. Each level has the same points, with the knob set to it."""
        sets, effects = np.array(levels), []
        for process in (self._merit, self._strain):
            if not process:
                effects.append(0.0)
                continue
            means = [process.predict(points)[0].mean() for points in sets]
            effects.append(process.sure_difference(sets[np.argmax(means)], sets[np.argmin(means)]))
        return effects[0], effects[1]
