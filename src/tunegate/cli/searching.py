"""Runs `tunegate sweep --search`, and prints its answer."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

from tunegate.claims.accuracy import answers_as_well
from tunegate.claims.search import Confirms, Final, HasTried
from tunegate.claims.soundness import reference_of
from tunegate.claims.tries import STOCK, Tries, site_faults
from tunegate.cli.running import running
from tunegate.cli.sweeping import Sweep, least_costs
from tunegate.errors import InvalidError
from tunegate.model.fields import require
from tunegate.model.findings import Verdict
from tunegate.model.metrics import COSTS
from tunegate.model.workloads import PACE
from tunegate.report import frontiers, searches
from tunegate.report import launches as words
from tunegate.report.claims import explain, notes
from tunegate.report.results import as_json
from tunegate.report.scope import scope
from tunegate.report.terminal import table
from tunegate.studies.grid import Combination
from tunegate.studies.search.learning import Effect, Learner
from tunegate.studies.search.planner import SearchPlanner

_MOST_COMBINATIONS = 10**15


def search(sweep: Sweep, count: int) -> NoReturn:
    grid, stock = sweep.grid, sweep.setup.arm()
    _check(sweep)
    # Only the leader answers the task.
    knob, count = replace(sweep.knob, task="", is_searched=True), min(count, grid.size)
    planner = SearchPlanner(grid, sweep.loads, stock, count, sweep.limit, sweep.seed, bool(sweep.setup.where.gpus))
    with running(sweep.case({STOCK: stock}, knob), sweep.asked, planner, planner.launches(), needs=()) as loop:
        (trying,) = loop.settle([HasTried(count=count, workloads=knob.workloads)])
        if trying.verdict is Verdict.INVALID:
            raise InvalidError(str(trying.reason))
        effects = Learner(grid, sweep.loads, Tries(loop.evidence())).effects()
        (judged,) = loop.ask([Confirms(limit=sweep.limit, remarks=_remarks(effects), cut_short=trying.reason)])
        final, answers = Final(loop.evidence()), []
        reference = reference_of(final.tries.knob, final.tries.evidence)
        tasks = sweep.tasks if final.leader and final.leader.arm != reference else ()
        if judged and final.leader:
            answers = loop.ask([answers_as_well(final.leader.arm, reference, task.name) for task in tasks])
        evidence = loop.evidence()
    rows = searches.rows(evidence, judged.winner)
    own: dict[str, Any] = {
        "claims": list(map(as_json, answers)),
        "notes": notes(judged),
        "tried": len(final.tries.tried),
        "beats_stock": False,
        "effects": effects,
        "init": None,
        "values": [_as_json(sweep, row) for row in rows],
        "frontier": [frontiers.as_json(point, evidence) for point in frontiers.points(evidence, knob.workloads)],
    }
    lines = [f"{judged.statement}.", *searches.duels(evidence), *notes(judged), *scope(loop.context.run)]
    lines += [table(*searches.as_table(evidence, judged.winner)), *map(explain, answers)]
    if leader := final.leader:
        combination = _combination(sweep, leader.arm)
        own["leader"] = combination | sweep.loads.combination(knob.workloads.index(leader.workload))
        own |= least_costs([rows[0].others or {}])
        is_checked = not final.scoring.arms and len(answers) == len(tasks) and all(answers)
        if is_checked and judged.verdict is not Verdict.INVALID and final.against_stock(sweep.limit) is Verdict.PASS:
            own |= {"beats_stock": True, "init": _init_command(sweep, combination)}
            own["winner"] = " ".join(combination.values()) if judged.winner else None
            lines.append(f"To guard it: {own['init']}")
    faults = words.incidents(site_faults(evidence))
    lines += [f"Not counted against its settings: {fault}" for fault in faults]
    replace(sweep, knob=knob).end(loop, evidence, own, *lines)


def _check(sweep: Sweep) -> None:
    grid = sweep.grid
    require(
        2 <= grid.size <= _MOST_COMBINATIONS, "--search takes from 2 to 10^15 combinations of an engine's settings."
    )
    require(not grid.arm(sweep.setup.arm(), 0).install, "Builds have no stock one for a search. Leave out --search.")
    for field in sweep.loads.knobs:
        require(field in PACE, f"Loads that differ in {field} are unlike work. Run one search for each.")


def _combination(sweep: Sweep, arm: str) -> Combination:
    """Empty for the stock arm."""
    number = sweep.grid.number_of(arm)
    return {} if number is None else sweep.grid.combination(number)


def _as_json(sweep: Sweep, row: searches.Row) -> dict[str, Any]:
    keys = {name: value for name, value in vars(row).items() if name != "others"}
    return keys | {"settings": _combination(sweep, row.arm)} | dict.fromkeys(COSTS) | (row.others or {})


def _remarks(effects: Sequence[Effect]) -> list[str]:
    remarks = []
    for effect in effects:
        parts = [f"its best value is about {effect.gain:.0%} ahead of its worst"] if effect.gain else []
        if effect.moves_latency:
            parts.append("it moves a latency that has a limit")
        if effect.failing:
            parts.append(f"every try failed at {', '.join(effect.failing)}")
        if parts:
            remarks.append(f"{effect.knob} mattered: {'; '.join(parts)}.")
    if idle := [effect.knob for effect in effects if not effect.matters]:
        remarks.append(f"The tries show no effect of {', '.join(idle)}.")
    return remarks


def _init_command(sweep: Sweep, combination: Combination) -> str:
    setup = sweep.setup
    tuned = sweep.grid.varied(setup.arm(), combination)
    options = [("engine", setup.engine), ("model", setup.model), ("command", setup.program), ("gpus", setup.gpus)]
    options += [("hardware", setup.hardware), ("args", setup.args), *(("env", text) for text in setup.env or ())]
    options += [
        ("tuned", shlex.join(tuned.args)),
        *(("tuned-env", f"{name}={value}") for name, value in tuned.env.items()),
    ]
    return " ".join(["tunegate init", *(f"--{name}={shlex.quote(str(value))}" for name, value in options if value)])
