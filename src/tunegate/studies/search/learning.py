"""What a search learns from its tries: which combinations promise most, and which knobs matter."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from random import Random

from tunegate.claims.tries import Tries
from tunegate.stats.surrogate import Observation, Point, Surrogate
from tunegate.studies.grid import Combination, Grid

# Of a larger grid, this many are drawn, and the best tries' neighbours are added.
_CANDIDATES, _BEST_TRIES = 2000, 3
_LEAST_EFFECT, _LEAST_STRAIN = 0.05, 0.1


@dataclass(frozen=True)
class Effect:
    """Of one knob, over the combinations that were tried."""

    knob: str
    gain: float  # of its best value over its worst. 0 unless that is shown
    moves_latency: bool  # one that has a limit
    failing: list[str]  # values with which nothing worked

    @property
    def matters(self) -> bool:
        return bool(self.gain or self.moves_latency or self.failing)


class Learner:
    def __init__(self, grid: Grid, loads: Grid, tries: Tries) -> None:
        self._grid, self._tries = grid, tries
        self._loads = {name: loads.point(loads.combination(n)) for n, name in enumerate(tries.knob.workloads)}
        self._combinations = {arm: grid.combination(grid.number_of(arm) or 0) for arm in tries.tried}
        self._results = [result for result in tries.results(of_tries_alone=True) if result.arm in self._combinations]

    def _points(self, combination: Combination) -> list[Point]:
        return [[*self._grid.point(combination), *load] for load in self._loads.values()]

    def _surrogate(self) -> Surrogate:
        """A combination that damages the replies is as useless as one that crashes."""
        results, observations = {(each.arm, each.workload): each for each in self._results}, []
        for arm, combination in self._combinations.items():
            for load, point in zip(self._loads, self._points(combination), strict=True):
                if result := results.get((arm, load)):
                    observations.append(Observation(point, result.merit, result.strain))
                elif arm not in self._tries.to_repeat or self._tries.evidence.made(arm):
                    observations.append(Observation(point))
        return Surrogate(observations)

    def choose(self, count: int, draw: Random, beside: Collection[Combination] = ()) -> list[int]:
        """The numbers of the next combinations. Those `beside` them are chosen already."""
        grid, surrogate = self._grid, self._surrogate()
        numbers = draw.sample(range(grid.size), min(grid.size, _CANDIDATES))
        for result in self._results[:_BEST_TRIES]:
            for name, values in grid.knobs.items():
                numbers += [grid.number(self._combinations[result.arm] | {name: value}) for value in values]
        taken = set(map(grid.number, (*self._combinations.values(), *beside)))
        numbers = [number for number in dict.fromkeys(numbers) if number not in taken]
        for combination in beside:
            surrogate.choose([self._points(combination)], 1)
        candidates = [self._points(grid.combination(number)) for number in numbers]
        return [numbers[place] for place in surrogate.choose(candidates, count)]

    def effects(self) -> list[Effect]:
        """The largest first. There are none unless two combinations have worked."""
        if len({result.arm for result in self._results}) < 2:
            return []
        surrogate, found = self._surrogate(), []
        working = [self._combinations[result.arm] for result in self._results]
        failed = [self._combinations[arm] for arm in self._tries.faults if arm in self._combinations]
        for name, values in self._grid.knobs.items():
            levels = []
            for value in dict.fromkeys(each[name] for each in working):
                levels.append([self._varied(result.arm, result.workload, name, value) for result in self._results])
            merit, strain = surrogate.effects(levels) if len(levels) > 1 else (0, 0)
            failing = []
            for value in values:
                if sum(each[name] == value for each in failed) > 1 and all(each[name] != value for each in working):
                    failing.append(value)
            gain = math.expm1(merit) if merit >= _LEAST_EFFECT else 0
            found.append(Effect(name, gain, strain >= _LEAST_STRAIN, failing))
        return sorted(found, key=lambda effect: -effect.gain)

    def _varied(self, arm: str, load: str, name: str, value: str) -> Point:
        return [*self._grid.point(self._combinations[arm] | {name: value}), *self._loads[load]]
