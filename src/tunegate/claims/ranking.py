"""Ranks a knob's values on one machine, each against the best within the blocks that the two share."""

from dataclasses import dataclass, field

from tunegate.claims.evidence import Evidence
from tunegate.model.cases import Knob
from tunegate.model.metrics import LATENCIES, higher_is_better
from tunegate.model.records import series
from tunegate.stats.robust import posterior, typical
from tunegate.stats.verdicts import Pair, ratios

# One-sided, and shared among the values: dropping the best one by bad luck would spoil a sweep.
_RISK = 0.025


@dataclass(frozen=True)
class Standing:
    """One value on one machine. The interval is around `ratio`, its share of the best, which is below 1 if worse."""

    value: str
    launches: int
    throughput: float | None = None
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    figure: float | None = None  # in the metric that is ranked
    latencies: dict[str, float] = field(default_factory=dict)

    @property
    def behind(self) -> bool:
        return self.high is not None and self.high < 1


class Race:
    def __init__(self, knob: Knob, evidence: Evidence, leader: str = "") -> None:
        self._knob, self._evidence = knob, evidence
        # A default must start every time, so a value with a fault is out, whatever it measured before.
        self.faults = {arm: fault for arm in knob.values if (fault := evidence.fault(arm, knob.workload))}
        sound = [arm for arm in knob.values if arm not in self.faults]
        # Such as a goodput of 0, which has no ratio to another.
        self.scoreless = [arm for arm in sound if 0 in self._values(arm) and higher_is_better(knob.metric)]
        self.working = [arm for arm in sound if arm not in self.scoreless]
        self.leader = leader or self._best([arm for arm in self.working if self._values(arm)])

    def _values(self, arm: str) -> list[float]:
        return self._evidence.values(arm, self._knob.workload, self._knob.metric)

    def pairs(self, arm: str, other: str) -> list[Pair]:
        """Their ratio is above 1 where `arm` is the better."""
        first, second = (arm, other) if higher_is_better(self._knob.metric) else (other, arm)
        return self._evidence.pairs(first, second, self._knob.workload, self._knob.metric)

    def _best(self, measured: list[str]) -> str:
        # Those that were launched longest come first, so that one that dropped out early has to beat them.
        measured.sort(key=lambda arm: -len(self._values(arm)))
        best = measured[0] if measured else ""
        for arm in measured[1:]:
            if (shares := ratios(self.pairs(arm, best))) and posterior(shares).ratio > 1 + 1e-9:
                best = arm
        return best

    def standing(self, arm: str) -> Standing:
        value = self._knob.values[arm]
        if arm not in self.working or not (shares := self.shares(arm)):
            return Standing(value, 0)
        ratio, low, high = 1.0 if arm == self.leader else shares[0], None, None
        if arm != self.leader and len(shares) > 1:
            interval, risk = posterior(shares), _RISK / len(self.working)
            ratio, (low, high) = interval.ratio, interval.bounds(risk, risk)
        level = typical(self._values(self.leader))
        figure = level * ratio if higher_is_better(self._knob.metric) else level / ratio
        throughput = figure if self._knob.metric == "output_throughput" else self.level(arm, "output_throughput")
        latencies = {metric: level for metric in LATENCIES if (level := self.level(arm, metric) or 0)}
        return Standing(value, len(shares), throughput, ratio, low, high, figure, latencies)

    def level(self, arm: str, metric: str) -> float | None:
        """In another metric, with the machine's drift between blocks taken out. None if it was not always measured."""
        workload, evidence = self._knob.workload, self._evidence
        for name in (arm, self.leader):
            values = series(evidence.launches(name), name, workload, metric)
            if len(values) < len(self._values(name)) or min(values) <= 0:
                return None
        shares = ratios(evidence.pairs(arm, self.leader, workload, metric))
        return typical(evidence.values(self.leader, workload, metric)) * typical(shares)

    def shares(self, arm: str) -> list[float]:
        """The arm's share of the leader's score, in each block that they share."""
        return ratios(self.pairs(arm, self.leader)) if self.leader else []

    def standings(self) -> dict[str, Standing]:
        """By arm, for those that were launched."""
        return {arm: self.standing(arm) for arm in self._knob.values if self._evidence.made(arm)}

    def throughputs(self) -> dict[str, list[float]]:
        """Scores by value, higher being better, without the drift between blocks. A value that is out has none."""
        level = typical(self._values(self.leader)) if self.leader else 0
        figures: dict[str, list[float]] = {}
        for arm, value in self._knob.values.items():
            if arm not in self.working:
                figures[value] = []
            elif shares := self.shares(arm):
                figures[value] = [level * share for share in shares]
        return figures
