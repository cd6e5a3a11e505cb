"""Plans a search's blocks: the stock arm first, then tries, and then the blocks that confirm the leader."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from random import Random
from statistics import fmean

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.tries import STOCK, Tries, has_failed, site_faults
from tunegate.experiment.planner import OUT_OF_TIME, Planner, Range, Room, Stop, Wave, alternating
from tunegate.model.cases import Arm, Case
from tunegate.model.reasons import BrokenSite
from tunegate.studies.grid import Grid
from tunegate.studies.search.learning import Learner

# A CPU's speed wanders, so there the tries share each block with the stock arm.
_TRIES_BESIDE_STOCK = 3
# On GPUs it comes again after so many launches, to score their replies.
_LAUNCHES_WITHOUT_STOCK = 8
# In a row. Then the stock arm shows whether the site is at fault.
_FAILURES = 3
_FAILURES_FROM_THE_START = 12
# A budget keeps time for so many, but no more than this share of itself.
_CONFIRMING_LAUNCHES, _CONFIRMING_SHARE = 15, 0.4


@dataclass
class SearchPlanner(Planner):
    grid: Grid
    loads: Grid
    stock: Arm
    count: int  # of tries
    limit: int  # blocks to confirm the leader
    seed: int
    is_on_gpus: bool
    # As they were when this command began. A resumed search is given the benefit of the doubt again.
    _earlier_launches: int | None = field(default=None, init=False)
    _budget: float = field(default=0, init=False)

    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave | Stop:
        (claim,) = open_claims
        if self._earlier_launches is None:
            self._earlier_launches, self._budget = len(evidence.history), room.seconds
        if broken := self._broken_site(evidence):
            return Stop(broken)
        if claim.is_try:
            return self._tries(evidence, room)
        done = len(evidence.block_numbers())
        return alternating(claim.arms, range(done, done + min(room.slots, claim.blocks)))

    def _broken_site(self, evidence: Evidence) -> BrokenSite | None:
        latest = evidence.history[self._earlier_launches :]
        faults = {(launch.arm, launch.index) for launch in site_faults(evidence)}
        in_a_row = list(takewhile(lambda launch: (launch.arm, launch.index) in faults, reversed(latest)))
        never_worked = len(latest) >= _FAILURES_FROM_THE_START and all(map(has_failed, evidence.history))
        if len(in_a_row) >= _FAILURES or never_worked:
            return BrokenSite(latest[-1].all_problems()[0])
        return None

    def _tries(self, evidence: Evidence, room: Room) -> Wave | Stop:
        tries = Tries(evidence)
        seconds = [launch.seconds for launch in evidence.history if not launch.problems]
        kept = min(_CONFIRMING_LAUNCHES * fmean(seconds or [0]) / room.slots, _CONFIRMING_SHARE * self._budget)
        if room.seconds < kept and tries.loads.keys() - {STOCK}:
            return OUT_OF_TIME
        failures = list(takewhile(has_failed, reversed(evidence.history)))
        if STOCK in tries.to_repeat or (STOCK in tries.loads and len(failures) >= _FAILURES):
            wave = [[STOCK]]
        else:
            wave = []
        # An arm is tried again once something else has worked, so that one outage cannot condemn it.
        waiting = {launch.arm for launch in failures} if len(tries.tried) < self.count else set()
        wave += [[arm] for arm in tries.to_repeat if arm != STOCK and arm not in waiting]
        if free := max(0, room.slots - len(wave)):
            wave += self._new_blocks(tries, free)
        return wave[: room.slots]

    def _new_blocks(self, tries: Tries, slots: int) -> Wave:
        has_stock = STOCK in tries.loads
        size = 1 if self.is_on_gpus else _TRIES_BESIDE_STOCK
        arms = self._new_arms(tries, min(slots * size, self.count - len(tries.tried)))
        wave = [arms[start : start + size] for start in range(0, len(arms), size)]
        since_stock = len(list(takewhile(lambda launch: launch.arm != STOCK, reversed(tries.evidence.history))))
        if wave and has_stock and (not self.is_on_gpus or since_stock >= _LAUNCHES_WITHOUT_STOCK):
            wave[0].append(STOCK)
        return wave

    def _new_arms(self, tries: Tries, count: int) -> list[str]:
        if count <= 0:
            return []
        first = []
        if not tries.tried:
            first.append(self.grid.nearest_to(self.stock, next(iter(tries.evidence.worked(STOCK)), None)))
        draw = Random(f"{self.seed} {len(tries.tried)}")
        numbers = Learner(self.grid, self.loads, tries).choose(count - len(first), draw, beside=first)
        return list(map(self.grid.arm_name, [*map(self.grid.number, first), *numbers]))

    def propose(self, case: Case, arms: Collection[str]) -> Case:
        assert case.knob
        new, values = dict(case.arms), dict(case.knob.values)
        for name in sorted(arms):
            if (number := self.grid.number_of(name)) is not None:
                new[name] = self.grid.arm(self.stock, number)
                values[name] = " ".join(f"{knob}={value}" for knob, value in self.grid.combination(number).items())
        return replace(case, arms=new, knob=replace(case.knob, values=values))

    def likely_launches(self, open_claims: Sequence[Open], evidence: Evidence) -> float:
        (claim,) = open_claims
        if claim.is_try:
            return self._with_stock(claim.blocks) + self._likely_to_confirm
        return super().likely_launches(open_claims, evidence)

    def launches(self) -> Range:
        """At worst each try fails and is repeated, and a second leader has to be confirmed."""
        trying = round(1 + self._with_stock(self.count))
        return Range(trying + 6, trying + self._likely_to_confirm, 2 * trying + 6 * self.limit)

    @property
    def _likely_to_confirm(self) -> int:
        """Stock is mostly beaten early, and the runner-up late or never."""
        return 2 * self.limit + 2

    def _with_stock(self, tries: int) -> float:
        return tries * (1 + 1 / (_LAUNCHES_WITHOUT_STOCK if self.is_on_gpus else _TRIES_BESIDE_STOCK))
