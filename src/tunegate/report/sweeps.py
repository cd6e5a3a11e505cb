"""A knob's values as table rows."""

from tunegate.claims.evidence import Evidence
from tunegate.claims.ranking import Race
from tunegate.model.cases import Knob
from tunegate.model.metrics import LATENCIES, figure


def header(knob: Knob | None) -> list[str]:
    if knob is None:
        return []
    metric = "output tok/s" if knob.metric == "output_throughput" else knob.metric
    return ["value", "launches", metric, "share of the best [interval]", "TTFT ms", "TPOT ms", "result"]


def rows(knob: Knob, evidence: Evidence, winner: str) -> list[list[str]]:
    race, table = Race(knob, evidence, winner), []
    for arm, standing in race.standings().items():
        share = "-" if standing.ratio is None else f"{standing.ratio:.3f}"
        if standing.low and standing.high:
            share += f" [{standing.low:.3f}, {standing.high:.3f}]"
        if arm in race.faults:
            # The log's first error is on the line after the one that names the log.
            result = f"failed: {race.faults[arm].splitlines()[:2][-1].strip()[:160]}"
        elif arm in race.scoreless:
            result = f"out: {knob.metric} was 0"
        elif standing.ratio is None:
            result = "not compared"
        elif arm == race.leader:
            result = "best" if winner else "leads, unconfirmed"
        else:
            result = "behind" if standing.behind else "tied within noise"
        latencies = [figure(standing.latencies.get(metric)) for metric in LATENCIES]
        table.append([standing.value, str(len(evidence.made(arm))), figure(standing.figure), share, *latencies, result])
    return table
