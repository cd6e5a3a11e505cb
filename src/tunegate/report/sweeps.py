"""A knob's values as table rows."""

from tunegate.claims.evidence import Evidence
from tunegate.claims.ranking import Race
from tunegate.model.cases import Knob
from tunegate.model.metrics import figure

HEADER = ("value", "launches", "output tok/s", "share of the best [interval]", "result")


def rows(knob: Knob, evidence: Evidence) -> list[list[str]]:
    race, table = Race(knob, evidence), []
    for arm, standing in race.standings().items():
        share = "-" if standing.ratio is None else f"{standing.ratio:.3f}"
        if standing.low and standing.high:
            share += f" [{standing.low:.3f}, {standing.high:.3f}]"
        if arm in race.faults:
            # The log's first error is on the line after the one that names the log.
            result = f"failed: {race.faults[arm].splitlines()[:2][-1].strip()[:160]}"
        elif standing.ratio is None:
            result = "not compared"
        elif arm == race.leader:
            result = "best"
        else:
            result = "behind" if standing.behind else "tied within noise"
        table.append([standing.value, str(len(evidence.made(arm))), figure(standing.throughput), share, result])
    return table
