"""A search's combinations as table rows."""

from dataclasses import dataclass

from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of
from tunegate.claims.search import Final
from tunegate.claims.tries import STOCK, Result, has_failed, share_within_limits, site_faults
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
    others: dict[str, float] | None = None  # by metric


def rows(evidence: Evidence, winner: str) -> list[Row]:
    """The finalists and the stock arm first, and then the others from the best down."""
    final = Final(evidence)
    tries, best = final.tries, final.tries.best_of_each()
    at_their_loads = {(result.arm, result.workload): result for result in tries.results()}
    best |= {each.arm: at_their_loads[each.arm, each.workload] for each in final.finalists}
    found = []
    for arm in dict.fromkeys([*(each.arm for each in final.finalists), STOCK, *best, *tries.tried]):
        named = (
            arm,
            tries.knob.values.get(arm, "stock"),
            len(evidence.made(arm)),
            _result(final, arm, best.get(arm), winner) + _mishap(evidence, final, arm),
        )
        if not (result := best.get(arm)):
            found.append(Row(*named))
            continue
        levels = {
            metric: figure_of(tries.evidence, arm, result.workload, metric, STOCK) for metric in (*LATENCIES, *COSTS)
        }
        found.append(
            Row(*named, result.workload, result.figure, {name: value for name, value in levels.items() if value})
        )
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


def _mishap(evidence: Evidence, final: Final, arm: str) -> str:
    excused = {launch.index for launch in site_faults(evidence) if launch.arm == arm}
    has_stumbled = any(has_failed(launch) and launch.index not in excused for launch in evidence.made(arm))
    return ", and it failed once" if has_stumbled and arm not in final.tries.faults else ""


def as_table(evidence: Evidence, winner: str) -> tuple[list[str], list[list[str]]]:
    knob, found = evidence.case.knob, rows(evidence, winner)
    assert knob
    metrics = list(dict.fromkeys(metric for row in found for metric in row.others or ()))
    loads = ["best load"] if knob.other_workloads else []
    table = []
    for row in found:
        figures = map(figure, [row.figure, *map((row.others or {}).get, metrics)])
        table.append([row.value, *(row.workload or "-" for _ in loads), str(row.launches), *figures, row.result])
    return ["combination", *loads, "launches", *map(with_unit, [knob.metric, *metrics]), "result"], table


def duels(evidence: Evidence) -> list[str]:
    """How the leader did on the fresh blocks."""
    final, lines = Final(evidence), []
    metric = final.tries.knob.metric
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
