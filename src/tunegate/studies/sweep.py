"""Races a knob's values: block after block in shuffled order, without those that are clearly behind."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.experiment.planner import OUT_OF_TIME, Room, Stop, Wave, expected_seconds


@dataclass(frozen=True)
class SweepPlanner:
    seed: int

    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave | Stop:
        (race,) = open_claims
        if expected_seconds(race.arms, evidence) >= room.seconds:
            return OUT_OF_TIME
        # Each order is followed by its reverse, so that drift falls on all values alike.
        shuffle, backwards = divmod(len({launch.block for launch in evidence.history}), 2)
        return [sorted(race.arms, key=lambda arm: self._place(arm, shuffle), reverse=bool(backwards))]

    def _place(self, arm: str, shuffle: int) -> float:
        return random.Random(f"{self.seed} {shuffle} {arm}").random()
