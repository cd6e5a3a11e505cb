"""Puts the pair that a bisection asks for in order, and in slots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.experiment.planner import LIKELY_BLOCKS, OUT_OF_TIME, Range, Room, Stop, Wave, expected_seconds


@dataclass(frozen=True)
class BisectPlanner:
    builds: int
    limit: int  # blocks

    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave | Stop:
        (search,) = open_claims
        if expected_seconds(search.arms, evidence) >= room.seconds:
            return OUT_OF_TIME
        done = len({launch.block for launch in evidence.history})
        pair = list(search.arms)
        # A speed gets sharper with every block. Questions are asked once.
        slots = room.slots if evidence.case.identity.workloads else 1
        return [pair[::-1] if block % 2 else pair for block in range(done, min(done + slots, self.limit))]

    def launches(self) -> Range:
        """The ends are compared, the list is halved about twice as often as it could be, and the step is confirmed."""
        likely = 2 * LIKELY_BLOCKS + 2 * math.ceil(math.log2(self.builds - 1))
        return Range(1, min(likely, self.limit), self.limit).times(2)
