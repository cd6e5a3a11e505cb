"""Where in a line of builds a figure changes, from pairs of builds that were measured together.

A pair's log ratio is the change if it lies between the two, and otherwise 0, plus noise with heavy tails. The size
of the change and the scale and tails of the noise are unknown, and the posterior is summed over them on a grid.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tunegate.stats import robust

_Array = NDArray[np.float64]

_SIZES = np.geomspace(0.01, 5, 126)[:, None, None]
_SCALES = np.geomspace(0.005, 1, 14)[None, :, None]
_DEGREES = np.array([1.5, 3, 8])[None, None, :]
_LOG_GAMMA = np.vectorize(math.lgamma)
_NORMAL_FORM = _LOG_GAMMA((_DEGREES + 1) / 2) - _LOG_GAMMA(_DEGREES / 2) - np.log(_DEGREES) / 2

DEFAULT_BLOCKS = 120
MAX_END_PAIRS = 64
_ENDS_RISK = 0.005  # at each look
_NO_CHANGE_RISK = 0.002
_TO_CONFIRM, _TO_NAME, _TO_GIVE_UP = 0.8, 0.98, 0.5
_FRESH_RISK = 0.05


@dataclass(frozen=True)
class Probe:
    """Two builds by their places, and how much worse the later one was, as a log ratio."""

    earlier: int
    later: int
    worse: float


def _log_density(residuals: _Array | float, scales: _Array) -> _Array:
    density: _Array = (
        _NORMAL_FORM - np.log(scales) - (_DEGREES + 1) / 2 * np.log1p((residuals / scales) ** 2 / _DEGREES)
    )
    return density


def first_bad_probabilities(probes: Sequence[Probe], priors: Sequence[float]) -> _Array:
    """For each build after the first, that the change came with it."""
    # Builds between the same two probed ones are alike to the evidence.
    edges = sorted({0, len(priors), *(place for probe in probes for place in (probe.earlier, probe.later))})
    numbers = {edge: number for number, edge in enumerate(edges)}
    steps = np.zeros((len(edges), _SIZES.size, _SCALES.size, _DEGREES.size))
    for probe in probes:
        unchanged, changed = _densities(probe.worse)
        steps[0] += unchanged
        steps[numbers[probe.earlier]] += changed - unchanged
        steps[numbers[probe.later]] -= changed - unchanged
    logs = np.cumsum(steps[:-1], axis=0)
    masses: _Array = np.repeat(np.exp(logs - logs.max()).sum(axis=(1, 2, 3)), np.diff(edges)) * priors
    return masses / float(masses.sum())


@lru_cache(maxsize=1024)
def _densities(worse: float) -> tuple[_Array, _Array]:
    # A large change is itself noisier, and the grid of sizes has gaps.
    return _log_density(worse, _SCALES), _log_density(worse - _SIZES, np.hypot(_SCALES, 0.03 * _SIZES))


Stage = Literal["ends", "search", "confirm", "found", "same", "reversed", "noisy"]


@dataclass
class Search:
    """Takes the probes in their order, and says which two builds to measure next."""

    priors: Sequence[float]  # for each build after the first: how many builds it stands for, with the skipped ones
    tolerance: float  # the ends are alike once a change of this size is ruled out
    stage: Stage = "ends"
    probes: list[Probe] = field(default_factory=list)
    fresh: list[Probe] = field(default_factory=list)  # of the suspect and the build before it
    suspect: int = 0
    probabilities: _Array = field(init=False)

    def __post_init__(self) -> None:
        self.probabilities = np.array(self.priors) / sum(self.priors)

    @property
    def probability(self) -> float:
        """That the suspect is the first bad build, if there is one."""
        return float(self.probabilities[self.suspect - 1])

    @property
    def ends(self) -> list[Probe]:
        return [probe for probe in self.probes if (probe.earlier, probe.later) == (0, len(self.priors))]

    def add(self, probe: Probe) -> None:
        self.probes.append(probe)
        if self.stage == "ends":
            self.stage = self._judge_ends()
        if self.stage not in ("search", "confirm"):
            return
        self.probabilities = first_bad_probabilities(self.probes, self.priors)
        if self.stage == "confirm" and self.probability > _TO_GIVE_UP:
            if (probe.earlier, probe.later) == (self.suspect - 1, self.suspect):
                self.fresh.append(probe)
            if (
                self.probability >= _TO_NAME
                and len(self.fresh) > 1
                and change_in(self.fresh).bounds(_FRESH_RISK, 0.5)[0] > 1
            ):
                self.stage = "found"
            return
        self.suspect, self.fresh = 1 + int(self.probabilities.argmax()), []
        self.stage = "confirm" if self.probability >= _TO_CONFIRM else "search"

    def _judge_ends(self) -> Stage:
        if len(self.ends) < 2:
            return "ends"
        change = change_in(self.ends)
        low, high = change.bounds(_ENDS_RISK, _NO_CHANGE_RISK)
        if low > 1 and change.ratio > 1 + self.tolerance / 2:
            return "search"
        if high < 1 and change.ratio < 1 - self.tolerance:
            return "reversed"
        if high < 1 + self.tolerance:
            return "same"
        return "noisy" if len(self.ends) >= MAX_END_PAIRS else "ends"

    def next_pair(self) -> tuple[int, int] | None:
        """None once it is over."""
        if self.stage == "ends":
            return 0, len(self.priors)
        if self.stage == "confirm":
            return self.suspect - 1, self.suspect
        return halving_pair(self.probabilities, self.probes) if self.stage == "search" else None


def change_in(probes: Sequence[Probe]) -> robust.Posterior:
    return robust.posterior([math.exp(probe.worse) for probe in probes])


def halving_pair(probabilities: _Array, probes: Sequence[Probe]) -> tuple[int, int]:
    """The change is as likely to lie between the two as not. One has been probed already, so one install will do."""
    below = np.concatenate([[0], np.cumsum(probabilities)])
    known = sorted({place for probe in probes for place in (probe.earlier, probe.later)})
    between = np.abs(below[None, :] - below[known, None])
    # Among pairs that halve about as well, the nearest, whose builds differ in the least else.
    distances = np.abs(np.arange(len(below))[None, :] - np.array(known)[:, None]) / len(below)
    scores = np.abs(between - 0.5) + 0.01 * distances + (distances == 0)
    row, other = np.unravel_index(scores.argmin(), scores.shape)
    return min(known[row], int(other)), max(known[row], int(other))
