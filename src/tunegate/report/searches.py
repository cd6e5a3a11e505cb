"""A search's combinations as table rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of
from tunegate.claims.search import Final
from tunegate.claims.tries import STOCK, Result, has_failed, share_within_limits, site_faults
from tunegate.model.cases import Knob
from tunegate.model.metrics import COSTS, LATENCIES, figure, higher_is_better, with_unit
from tunegate.report.changes import in_words
from tunegate.report.launches import counted
from tunegate.report.sweeps import failure
from tunegate.stats.verdicts import LEVEL, estimate_from


@dataclass(frozen=True)
class Row:
    arm: str
    value: str
    launches: int
    result: str
    workload: str | None = None  # its best load
    figure: float | None = None
    others: dict[str, float] = field(default_factory=dict)  # by metric


def rows(final: Final, evidence: Evidence, winner: str) -> list[Row]:
    """The finalists and the stock arm first, and then the others from the best down."""
    tries, best = final.tries, final.tries.best_of_each()
    at_their_loads = {(result.arm, result.workload): result for result in tries.results()}
    best |= {each.arm: at_their_loads[each.arm, each.workload] for each in final.finalists}
    excused = {(launch.arm, launch.index) for launch in site_faults(evidence)}
    stumbled = {each.arm for each in evidence.history if has_failed(each) and (each.arm, each.index) not in excused}
    found = []
    for arm in dict.fromkeys([*(each.arm for each in final.finalists), STOCK, *best, *tries.tried]):
        result = best.get(arm)
        words = _result(final, arm, result, winner)
        if arm in stumbled and arm not in tries.faults:
            words += ", and it failed once"
        row = Row(arm, tries.knob.values.get(arm, "stock"), len(evidence.made(arm)), words)
        if result:
            row = replace(row, workload=result.workload, figure=result.figure, others=_others(final, result))
        found.append(row)
    return found


def _result(final: Final, arm: str, result: Result | None, winner: str) -> str:
    tries = final.tries
    if arm in tries.faults:
        return failure(tries.evidence, arm, tries.faults[arm])
    if arm in tries.damaged:
        return "out: it damages the replies or the answers"
    if not result:
        return "not measured"
    if arm in final.lapsed:
        return "out: it missed the limits on fresh blocks"
    if not result.meets_limits:
        return f"out: only {share_within_limits(tries.evidence, arm, result.workload):.0%} meet the limits"
    places = dict(zip((each.arm for each in final.finalists), ("leads", "runner-up"), strict=False))
    return "best" if arm == winner else places.get(arm, "works")


def _others(final: Final, result: Result) -> dict[str, float]:
    others = {}
    for metric in (*LATENCIES, *COSTS):
        if value := figure_of(final.tries.evidence, result.arm, result.workload, metric, STOCK):
            others[metric] = value
    return others


def as_table(knob: Knob, found: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    metrics = list(dict.fromkeys(metric for row in found for metric in row.others))
    loads = ["best load"] if knob.other_workloads else []
    table = []
    for row in found:
        figures = map(figure, [row.figure, *map(row.others.get, metrics)])
        table.append([row.value, *(row.workload or "-" for _ in loads), str(row.launches), *figures, row.result])
    return ["combination", *loads, "launches", *map(with_unit, [knob.metric, *metrics]), "result"], table


def duels(final: Final) -> list[str]:
    """How the leader did on the fresh blocks."""
    metric, lines = final.tries.knob.metric, []
    for rival in reversed(final.rivals):
        if not (final.leader and (pairs := final.scores(final.leader, rival))):
            continue
        name = "stock" if rival == STOCK else "the runner-up"
        opening = f"Against {name}, on {counted(len(pairs), 'fresh block', 'fresh blocks')}:"
        if not all(map(all, pairs)):
            ours, theirs = (scores.count(0) for scores in zip(*pairs, strict=True))
            lines.append(f"{opening} the leader missed the limits in {ours}, and {name} in {theirs}.")
            continue
        found = estimate_from(pairs if higher_is_better(metric) else [(theirs, ours) for ours, theirs in pairs])
        change = in_words(metric, found.ratio, *(found.shown if len(pairs) > 1 else ()))
        lines.append(f"{opening} {metric} is {change} ({LEVEL:.0%} interval).")
    return lines
