"""A search's combinations as table rows."""

from dataclasses import dataclass

from tunegate.claims.evidence import Evidence
from tunegate.claims.figures import figure_of
from tunegate.claims.search import Final
from tunegate.claims.tries import STOCK, Result, share_within_limits
from tunegate.model.metrics import COSTS, LATENCIES, figure, higher_is_better, with_unit
from tunegate.model.records import Setback
from tunegate.report.changes import in_words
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
    heads = [*final.finalists, *filter(None, [final.stock])]
    best |= {each.arm: at_their_loads[each.arm, each.workload] for each in heads}
    found = []
    for arm in dict.fromkeys([*(each.arm for each in heads), *best, STOCK, *tries.tried]):
        named = (
            arm,
            tries.knob.values.get(arm, "stock"),
            len(evidence.made(arm)),
            _result(final, arm, best.get(arm), winner),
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
        return "out: it damages the replies"
    if not result:
        return "not measured"
    if any(launch.setback is Setback.CRASH for launch in tries.evidence.made(arm)):
        return f"{_standing(final, result, winner)}, and it crashed once"
    return _standing(final, result, winner)


def _standing(final: Final, result: Result, winner: str) -> str:
    tries, arm = final.tries, result.arm
    if arm in final.lapsed:
        return "out: it missed the limits on fresh blocks"
    if not result.meets_limits:
        return f"out: only {share_within_limits(tries.evidence, arm, result.workload):.0%} meet the limits"
    places = dict(zip((each.arm for each in final.finalists), ("leads", "runner-up"), strict=False))
    return "best" if arm == winner else places.get(arm, "works")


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
    for name, rival in (("stock", final.stock), ("the runner-up", next(iter(final.finalists[1:]), None))):
        if not (final.leader and rival and (pairs := final.pairs(final.leader, rival))):
            continue
        opening = f"Against {name}, on {len(pairs)} fresh block{'s' * (len(pairs) > 1)}:"
        if missing := [each.arm for each in (rival, final.leader) if final.misses_limits(each)]:
            lines.append(
                f"{opening} {name if missing[0] == rival.arm else 'the leader'} missed the limits in at least one."
            )
            continue
        found = estimate_from(pairs if higher_is_better(metric) else [(theirs, ours) for ours, theirs in pairs])
        change = in_words(metric, found.ratio, *(found.shown if len(pairs) > 1 else ()))
        lines.append(f"{opening} {metric} is {change} ({LEVEL:.0%} interval).")
    return lines
