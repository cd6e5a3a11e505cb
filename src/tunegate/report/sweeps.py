"""A knob's values as table rows."""

from collections.abc import Sequence

from tunegate.claims.evidence import Evidence
from tunegate.claims.ranking import Race, Standing
from tunegate.model.cases import Knob
from tunegate.model.findings import JudgedClaim
from tunegate.model.metrics import LATENCIES, figure, higher_is_better
from tunegate.report.changes import in_words

_MAX_CAUSE = 160


def header(knob: Knob) -> list[str]:
    metric = "output tok/s" if knob.metric == "output_throughput" else knob.metric
    return ["value", "launches", metric, "against the best (95% for all)", "TTFT ms", "TPOT ms", "result"]


def winners(knob: Knob, claims: Sequence[JudgedClaim]) -> dict[str, str]:
    """By load: the arm that was confirmed."""
    return {claim.workload or knob.workload: claim.winner for claim in claims if claim.winner}


def rows(knob: Knob, evidence: Evidence, winner: str) -> list[list[str]]:
    race, table = Race(knob, evidence, winner), []
    for arm, standing in race.standings().items():
        share = "-" if arm == race.leader else _against_the_best(knob.metric, standing)
        if arm in race.faults:
            result = failure(evidence, arm, race.faults[arm])
        elif arm in race.damaged:
            result = "out: it damages the replies"
        elif arm in race.scoreless:
            result = f"out: {knob.metric} was 0 in every launch"
        elif standing.ratio is None:
            result = "not compared"
        elif arm == race.leader:
            result = "best" if winner else "leads, unconfirmed"
        elif standing.high is None:
            result = "noise not known yet"
        else:
            result = "behind" if standing.behind else "tied within noise"
        latencies = [figure(standing.latencies.get(metric)) for metric in LATENCIES]
        table.append(
            [
                standing.value,
                str(sum(knob.workload in each.measurements or not each.measurements for each in evidence.made(arm))),
                figure(standing.figure),
                share,
                *latencies,
                result,
            ]
        )
    return table


def failure(evidence: Evidence, arm: str, fault: str) -> str:
    return f"failed: {(evidence.made(arm)[-1].cause or fault)[:_MAX_CAUSE]}"


def _against_the_best(metric: str, standing: Standing) -> str:
    ratio, low, high = standing.ratio, standing.low, standing.high
    if ratio is None:
        return "-"
    if higher_is_better(metric):
        return in_words(metric, ratio, low, high)
    return in_words(metric, 1 / ratio, high and 1 / high, low and 1 / low)
