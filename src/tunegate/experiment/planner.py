"""Which blocks come next, or why none does."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import combinations
from statistics import fmean
from typing import Protocol

from tunegate.claims.base import Open
from tunegate.claims.evidence import Evidence
from tunegate.model.cases import Case
from tunegate.model.reasons import AttachedServer, OutOfBudget, Reason

# For one comparison, in simulation at 1.5% noise: see docs/verdicts.md.
LIKELY_BLOCKS = 5


@dataclass(frozen=True)
class Range:
    """What a run may take, before its noise is known."""

    least: float
    likely: float
    most: float

    def times(self, factor: float) -> "Range":
        return Range(self.least * factor, self.likely * factor, self.most * factor)

    def __add__(self, other: "Range") -> "Range":
        return Range(self.least + other.least, self.likely + other.likely, self.most + other.most)

    def __str__(self) -> str:
        least, likely, most = (f"{value:.3g}" if value < 100 else f"{value:,.0f}" for value in astuple(self))
        return likely if least == most else f"at least {least}, likely {likely}, at most {most}"


@dataclass(frozen=True)
class Room:
    """What the next blocks may use."""

    arms: Sequence[str]  # those that serve and can start
    slots: int
    seconds: float


@dataclass(frozen=True)
class Stop:
    reason: Reason | None  # None if no claim is open


# Blocks to run side by side, one for each slot. Each is its arms, in the order of launching.
Wave = list[list[str]]

OUT_OF_TIME = Stop(OutOfBudget())


class Planner(Protocol):
    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave | Stop: ...


@dataclass(frozen=True)
class ClaimPlanner:
    """Launches the arms that open claims ask for."""

    case: Case

    def next(self, open_claims: Sequence[Open], evidence: Evidence, room: Room) -> Wave | Stop:
        used_up = [arm for arm, spec in self.case.arms.items() if spec.url and _counted(evidence, arm)]
        helped = [claim for claim in open_claims if not set(claim.arms) & set(used_up)]
        if not helped:
            arm = next(arm for arm in open_claims[0].arms if arm in used_up)
            return Stop(AttachedServer(arm))
        wanted = [arm for arm in self.case.arms if any(arm in claim.arms for claim in helped)]
        if expected_seconds(wanted, evidence) >= room.seconds:
            return OUT_OF_TIME
        blocks = max(claim.blocks for claim in helped)
        arms = wanted
        if blocks > 1 or any(evidence.made(arm) for arm in wanted):
            # An arm that cannot start should show before an hour is spent on the rest.
            everyone = [arm for arm in self.case.arms if arm in wanted or (arm in room.arms and not evidence.made(arm))]
            if expected_seconds(everyone, evidence) < room.seconds:
                arms = everyone
        if any(self.case.arms[arm].url for arm in arms):
            blocks = 1
        order = _fairest_order(arms, evidence)
        return [order[::-1] if number % 2 else order for number in range(min(blocks, room.slots))]


def _counted(evidence: Evidence, arm: str) -> bool:
    return any(not launch.setback for launch in evidence.made(arm))


def expected_seconds(arms: Sequence[str], evidence: Evidence) -> float:
    """By each arm's last whole launch, or else by the other arms'. Before any launch, nothing is known."""
    last = {launch.arm: launch for launch in evidence.history if not launch.problems}
    served = [launch.seconds for launch in last.values() if launch.measurements or launch.evaluations]
    usual = fmean(served) if served else 0
    return sum(last[arm].seconds if arm in last else usual for arm in arms)


def _fairest_order(arms: list[str], evidence: Evidence) -> list[str]:
    """Forwards or backwards, whichever these arms have run less, so that drift falls on all alike."""
    places = {(launch.block, launch.arm): launch.position for launch in evidence.history if not launch.setback}
    forwards: Counter[bool] = Counter()
    for block in {block for block, _ in places}:
        for first, second in combinations(arms, 2):
            if (block, first) in places and (block, second) in places:
                forwards[places[block, first] < places[block, second]] += 1
    order = arms[::-1] if forwards[True] > forwards[False] else arms
    # Every arm starts once before any is repeated.
    return sorted(order, key=lambda arm: bool(evidence.made(arm)))
