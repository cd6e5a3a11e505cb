"""Races a knob's values: block after block in shuffled order, without those that are clearly behind."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from random import Random

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.claims.soundness import DEFAULT
from tunegate.experiment.planner import LIKELY_BLOCKS, Planner, Range, Room, Wave
from tunegate.model.cases import MAX_LAUNCHES, Arm, Case


@dataclass(frozen=True)
class SweepPlanner(Planner):
    seed: int
    limit: int = MAX_LAUNCHES  # blocks for the race, and again for each of the two rounds that confirm its leader
    default: Arm | None = None  # the engine with the knob left alone, which scores the values' replies

    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave:
        """There is a claim for each load. A block has the values that any of them needs."""
        if scoring := [claim for claim in open_claims if claim.scorings or len(claim.arms) == 1]:
            scorers = {claim.arms[-1] for claim in scoring}
            return [sorted(dict.fromkeys(arm for claim in scoring for arm in claim.arms), key=scorers.__contains__)]
        arms = list(dict.fromkeys(arm for claim in open_claims for arm in claim.arms))
        done = sum(count > 1 for count in Counter(launch.block for launch in evidence.history).values())
        return [self._order(arms, done + slot) for slot in range(min(room.slots, self.limit))]

    def propose(self, case: Case, arms: Collection[str]) -> Case:
        if self.default and DEFAULT in arms:
            return replace(case, arms={**case.arms, DEFAULT: self.default})
        return case

    def launches(self, values: int) -> Range:
        likely = min(LIKELY_BLOCKS, self.limit)
        return Range(2 * values, likely * (values + 2), self.limit * (2 * values + 1)) + Range(0, 1, 1)  # the scorer

    def _order(self, arms: Sequence[str], block: int) -> list[str]:
        """Each order is followed by its reverse, so that drift falls on all values alike."""
        shuffle, backwards = divmod(block, 2)
        return sorted(arms, key=lambda arm: Random(f"{self.seed} {shuffle} {arm}").random(), reverse=bool(backwards))
