"""Ranks a knob's values on one machine, each against the best within the blocks that the two share."""

from dataclasses import dataclass

from tunegate.claims.base import Claim, Open
from tunegate.claims.evidence import Evidence
from tunegate.model.cases import Knob
from tunegate.model.records import Finding, Setback, Verdict
from tunegate.stats.robust import posterior, typical
from tunegate.stats.verdicts import Risk, ratios

_METRIC = "output_throughput"
# One-sided, and shared among the values: dropping the best one by bad luck would spoil a sweep.
_RISK = 0.025


@dataclass(frozen=True)
class Standing:
    """One value on one machine. The interval is around `ratio`, its share of the best value's throughput."""

    value: str
    launches: int
    throughput: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def behind(self) -> bool:
        return self.high is not None and self.high < 1


class Race:
    def __init__(self, knob: Knob, evidence: Evidence) -> None:
        self._knob, self._evidence = knob, evidence
        # A default must start every time, so a value with a fault is out, whatever it measured before.
        self.faults = {arm: fault for arm in knob.values if (fault := evidence.fault(arm, knob.workload))}
        self.working = [arm for arm in knob.values if arm not in self.faults]
        self.leader = self._best([arm for arm in self.working if self._values(arm)])

    def _values(self, arm: str) -> list[float]:
        return self._evidence.values(arm, self._knob.workload, _METRIC)

    def _ratios(self, arm: str, other: str) -> list[float]:
        return ratios(self._evidence.pairs(arm, other, self._knob.workload, _METRIC))

    def _best(self, measured: list[str]) -> str:
        # Those that were launched longest come first, so that one that dropped out early has to beat them.
        measured.sort(key=lambda arm: -len(self._values(arm)))
        best = measured[0] if measured else ""
        for arm in measured[1:]:
            if (shares := self._ratios(arm, best)) and posterior(shares).ratio > 1 + 1e-9:
                best = arm
        return best

    def standing(self, arm: str) -> Standing:
        value = self._knob.values[arm]
        if arm in self.faults or not (shares := self.shares(arm)):
            return Standing(value, 0)
        level = typical(self._values(self.leader))
        if arm == self.leader:
            return Standing(value, len(shares), level, 1.0)
        interval = posterior(shares)
        if len(shares) < 2:
            return Standing(value, 1, level * shares[0], shares[0])
        risk = _RISK / len(self.working)
        return Standing(value, len(shares), level * interval.ratio, interval.ratio, *interval.bounds(risk, risk))

    def shares(self, arm: str) -> list[float]:
        """The arm's throughput over the leader's, in each block that they share."""
        return self._ratios(arm, self.leader) if self.leader else []

    def standings(self) -> dict[str, Standing]:
        """By arm, for those that were launched."""
        return {arm: self.standing(arm) for arm in self._knob.values if self._evidence.made(arm)}

    def throughputs(self) -> dict[str, list[float]]:
        """By value, with the machine's drift between blocks taken out. A value with a fault has none."""
        level = typical(self._values(self.leader)) if self.leader else 0
        figures: dict[str, list[float]] = {}
        for arm, value in self._knob.values.items():
            if arm in self.faults:
                figures[value] = []
            elif shares := self.shares(arm):
                figures[value] = [level * share for share in shares]
        return figures


class Ranks(Claim, kw_only=True, frozen=True):
    """Open until every value is clearly behind the best, or has shared `limit` blocks with it."""

    kind = "sweep"

    knob: Knob
    limit: int

    def needs(self) -> list[str]:
        return list(self.knob.values)

    def statement(self, evidence: Evidence) -> str:
        race = Race(self.knob, evidence)
        if not race.leader:
            return f"no value of {self.knob.name} could be measured"
        best = f"{self.knob.name} is best at {self.knob.values[race.leader]}"
        others = [standing for arm, standing in race.standings().items() if arm != race.leader]
        if tied := [standing.value for standing in others if standing.ratio and not standing.behind]:
            return f"{best}, tied within noise with {'; '.join(tied)}"
        return best

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        race, launches = Race(self.knob, evidence), len(evidence.history)
        standings = {arm: race.standing(arm) for arm in race.working}
        unsettled = [
            arm
            for arm, standing in standings.items()
            if arm != race.leader and not standing.behind and standing.launches < self.limit
        ]
        if unsettled or (race.leader and standings[race.leader].launches < 2):
            arms = [arm for arm in race.working if arm in unsettled or arm == race.leader]
            return Open(arms, so_far=Finding(verdict=Verdict.INCONCLUSIVE, launches=launches))
        # A value that never works is a result. One that worked and then broke, or was paused, may have been the best.
        lost = [
            f"{self.knob.values[arm]} may work but could not be measured, so the best is unknown. {fault}"
            for arm, fault in race.faults.items()
            if any(not launch.all_problems() or launch.setback is Setback.PAUSE for launch in evidence.made(arm))
        ]
        verdict = Verdict.PASS if race.leader and not lost else Verdict.INVALID
        return Finding(verdict=verdict, launches=launches, notes=lost)
