"""Puts the pair that a bisection asks for in order, and proposes each arm when it is first asked for."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.experiment.planner import LIKELY_BLOCKS, Planner, Range, Room, Wave, alternating
from tunegate.model.cases import Arm, Case
from tunegate.studies.bisect.base import Bisects


@dataclass(frozen=True)
class BisectPlanner(Planner):
    skips_broken_arms = True

    claim: Bisects
    builds: Mapping[str, Arm]  # how to start each, oldest first

    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave:
        (search,) = open_claims
        done = len(evidence.block_numbers())
        # A speed gets sharper with every block. Questions are asked once.
        slots = room.slots if evidence.case.identity.workloads else 1
        return alternating(search.arms, range(done, min(done + slots, self.claim.limit)))

    def propose(self, case: Case, arms: Collection[str]) -> Case:
        in_order = {}
        for build, arm in self.builds.items():
            for name in self.claim.tries(build):
                if name in arms or name in case.arms:
                    in_order[name] = arm
        return replace(case, arms=in_order)

    def likely_launches(self, open_claims: Sequence[Open], evidence: Evidence) -> float:
        done, planned = len(evidence.history), self.launches()
        return min(max(planned.likely - done, 2 * LIKELY_BLOCKS), planned.most - done)

    def launches(self) -> Range:
        """The ends are compared, the list is halved about twice as often as it could be, and the step is confirmed."""
        likely = 2 * LIKELY_BLOCKS + 2 * math.ceil(math.log2(len(self.builds) - 1))
        return Range(1, min(likely, self.claim.limit), self.claim.limit).times(2)
