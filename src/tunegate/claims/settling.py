"""Whether a run's launches, stored as a baseline, could settle the claims that later runs will make on it."""

from tunegate.claims.base import Claim, Open, percent
from tunegate.claims.evidence import Evidence
from tunegate.errors import InvalidError
from tunegate.model.baselines import Demand
from tunegate.model.cases import MAX_LAUNCHES
from tunegate.model.findings import Finding, Verdict
from tunegate.model.metrics import higher_is_better
from tunegate.model.reasons import Other
from tunegate.stats import verdicts
from tunegate.stats.verdicts import Risk


class CanSettle(Claim, kw_only=True, frozen=True):
    kind = "launch"
    reads_first_rounds = True

    demands: list[Demand]

    def needs(self) -> list[str]:
        return _arms_of(self.demands)

    def statement(self, evidence: Evidence) -> str:
        return "the launches can settle the claims on a baseline"

    def judge(self, evidence: Evidence, risk: Risk) -> Finding | Open:
        unmet = {}
        for demand in self.demands:
            figures = _figures(demand, evidence)
            lines = verdicts.no_regression(demand.tolerance, higher_is_better(demand.metric))
            if not verdicts.can_settle(figures, lines, demand.limit):
                unmet[demand] = figures
        if not unmet:
            return Finding(verdict=Verdict.PASS)
        finding = Finding(verdict=Verdict.INCONCLUSIVE, reasons=[Other(_shortfall(*each)) for each in unmet.items()])
        most_blocks = max(map(len, unmet.values()))
        if most_blocks >= MAX_LAUNCHES:
            return finding
        return Open(_arms_of(list(unmet)), MAX_LAUNCHES - most_blocks, finding)


def _arms_of(demands: list[Demand]) -> list[str]:
    return sorted({arm for demand in demands for arm in (demand.arm, demand.against) if arm})


def _figures(demand: Demand, evidence: Evidence) -> list[float]:
    if demand.against:
        return verdicts.ratios(evidence.pairs(demand.arm, demand.against, demand.workload, demand.metric))
    values = evidence.values(demand.arm, demand.workload, demand.metric)
    if 0 in values:
        raise InvalidError(f"{demand.metric} was 0 in a launch of {demand.arm} on {demand.workload}.")
    return values


def _shortfall(demand: Demand, figures: list[float]) -> str:
    subject = f"{demand.arm}[{demand.workload}] {demand.metric}"
    if demand.against:
        subject = f"The ratio of {subject} to {demand.against}"
    claimed = f"{subject} is claimed within {percent(demand.tolerance)}"
    if len(figures) < MAX_LAUNCHES:
        return f"{claimed}, and needs more blocks than {len(figures)}."
    least = verdicts.least_tolerance(figures, demand.limit, higher_is_better(demand.metric))
    return f"{claimed}, and its noise in {len(figures)} blocks calls for about {least:.0%}."
